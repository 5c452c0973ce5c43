"""Spreads samples over the cores. The libraries that do the work let other threads run meanwhile."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8
_LEAST_BYTES = 200_000
"""With less work for each sample, threads only wait for each other."""
_SPARE_BYTES = 500_000_000


def threads_for(bytes_each: int) -> int:
    """Chooses a number of threads, given the memory that each needs. No result may depend on that number."""
    if bytes_each < _LEAST_BYTES:
        return 1
    return min(cores(), _MOST_THREADS, 1 + _SPARE_BYTES // bytes_each)


def cores() -> int:
    """The build sets the variable to a container's limit."""
    return int(os.environ.get("PYTHON_CPU_COUNT") or os.cpu_count() or 1)


@contextmanager
def borrowed(idle: list[Item], another: Callable[[], Item]) -> Iterator[Item]:
    """Lends one of the `idle` things to this thread, or a new one if other threads have them all."""
    try:
        thing = idle.pop()
    except IndexError:
        thing = another()
    yield thing
    idle.append(thing)


def in_order(function: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[Result]:
    """Works like `map` on `count` threads, and keeps only a few items in memory."""
    if count == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
