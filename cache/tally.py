"""Roughly how large a store is, without listing it. Losing the file costs one listing."""

import time
from contextlib import suppress
from pathlib import Path

from cache import atomic

_FILE = "tally-v1"
"""The time of the last listing, the bytes that it found, and then a line for each run that has added some."""
_TRUSTED_SECONDS = 24 * 3600
"""Not everything that writes to a store adds a line."""


def add(root: Path, size: int) -> int | None:
    """The new total, or None if the store must be listed."""
    with suppress(OSError, ValueError), (root / _FILE).open("a+") as file:
        file.write(f"{size}\n")
        file.seek(0)
        listed, *sizes = map(int, file.read().split())
        return sum(sizes) if sizes and 0 <= time.time() - listed < _TRUSTED_SECONDS else None
    return None


def reset(root: Path, size: int) -> None:
    atomic.write(root / _FILE, f"{int(time.time())}\n{size}\n".encode())
