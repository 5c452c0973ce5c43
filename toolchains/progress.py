"""Lets a worker tell the build how far it has got. Old runtimes use it, so it keeps to Python 3.8."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from operator import length_hint
from pathlib import Path
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")

NAME = "progress"
"""The worker writes this file beside its reply, and the build reads it."""
file: Path | None = None
"""It is None outside a worker."""


class Progress(NamedTuple):
    share: float
    seconds_left: float


def through(items: Iterable[Item], share: Callable[[], float]) -> Iterator[Item]:
    """Yields the items, and reports once a second. `share` says how much has been done, from 0 to 1."""
    started = told = time.monotonic()
    try:
        for item in items:
            yield item
            if file and (now := time.monotonic()) >= told + 1 and (done := share()):
                told = now
                file.write_text(f"{done} {(now - started) * (1 - done) / done}\n")
    finally:
        if file and told != started:
            file.write_text("")


def through_all(items: Sequence[Item]) -> Iterator[Item]:
    """Works like `through`, for items that each take about as long."""
    left = iter(items)
    return through(left, lambda: 1 - length_hint(left) / len(items))


def read(folder: Path) -> Progress | None:
    with suppress(OSError, ValueError):  # There may be none yet, or it may be half written.
        share, seconds_left = (folder / NAME).read_text().rpartition("\n")[0].split()
        return Progress(float(share), float(seconds_left))
    return None
