from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from toolchains.metrics.compare import compare
from toolchains.samples import stream


def measure(names: Sequence[str], top1_output: str | None) -> dict[str, Any]:
    pairs = zip(stream.read("expected.bin"), stream.read("actual.bin"), strict=True)
    return compare(names, pairs, json.loads(Path("labels.json").read_text()), top1_output)
