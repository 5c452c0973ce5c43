"""Estimates the size of a store without listing it. If the estimate is lost, that costs one listing."""

import time
from contextlib import suppress
from pathlib import Path

from cache import atomic

_FILE = "tally-v1"
"""The file holds the time of the last listing, the bytes found then, and the bytes that each later run added."""
_TRUSTED_SECONDS = 24 * 3600
"""The estimate expires, because not everything that writes to a store adds a line to the file."""


def add(root: Path, size: int) -> int | None:
    """Records that a run added `size` bytes. Returns the new total, or None if the store must be listed."""
    with suppress(OSError, ValueError), (root / _FILE).open("a+") as file:
        file.write(f"{size}\n")
        file.seek(0)
        listed, *sizes = map(int, file.read().split())
        return sum(sizes) if sizes and 0 <= time.time() - listed < _TRUSTED_SECONDS else None
    return None


def reset(root: Path, size: int) -> None:
    atomic.write(root / _FILE, f"{int(time.time())}\n{size}\n".encode())
