"""Work that a task has begun before it needs the result."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from toolchains.envs import process

T = TypeVar("T")


class HeadStarts(Generic[T]):
    """A result, or an exception, waits until it is taken. So a task ends as it would have without a head start."""

    def __init__(self) -> None:
        self._threads: dict[str, threading.Thread] = {}
        self._ends: dict[str, T | BaseException] = {}
        self._taken: set[str] = set()
        self._closed = False

    def start(self, key: str, work: Callable[[], T]) -> None:
        def run() -> None:
            try:
                with process.stopping_when(lambda: self._closed):
                    self._ends[key] = work()
            except BaseException as error:
                self._ends[key] = error

        if key not in self._threads:
            self._threads[key] = threading.Thread(target=run)
            self._threads[key].start()

    def take(self, key: str) -> T | None:
        """None if it was not started."""
        if key not in self._threads:
            return None
        self._threads[key].join()
        self._taken.add(key)
        if isinstance(end := self._ends[key], BaseException):
            raise end
        return end

    def close(self) -> list[T]:
        """Stops the work that nobody took, and gives the results of what had already ended."""
        self._closed = True
        for thread in self._threads.values():
            thread.join()
        left = (end for key, end in self._ends.items() if key not in self._taken)
        return [end for end in left if not isinstance(end, BaseException)]
