"""The environment variables that every tool gets."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from buildsys.execute import capacity

_CONSTANT = {
    "LANG": "C.UTF-8",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
_FOR_SPEED = {
    "OPENBLAS_NUM_THREADS": "1",  # NumPy's idle threads spin, and so take the cores from other tools.
    # Converters copy their weights many times. With these, a copy reuses memory and needs no new pages.
    **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(256 << 20)),
}


def variables_for(folder: Path, python: Sequence[str]) -> dict[str, str]:
    own = {"HOME": str(folder / "home"), "TMPDIR": str(folder / "tmp"), "PYTHON_CPU_COUNT": str(capacity.cores())}
    if python[0] != sys.executable:  # A wrapped command is left to choose for itself.
        own |= _FOR_SPEED
    return {"PATH": os.pathsep.join([os.path.dirname(python[0]), os.defpath]), **_CONSTANT, **own}
