"""The environment variables that every worker gets."""

import os
from collections.abc import Sequence
from pathlib import Path

from buildsys.engine import capacity

_CONSTANT = {
    "LANG": "C.UTF-8",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


def variables_for(folder: Path, python: Sequence[str]) -> dict[str, str]:
    own = {"HOME": str(folder / "home"), "TMPDIR": str(folder / "tmp"), "PYTHON_CPU_COUNT": str(capacity.cores())}
    return {"PATH": os.pathsep.join([os.path.dirname(python[0]), os.defpath]), **_CONSTANT, **own}
