"""Work that a task has begun before it needs the result."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from toolchains.envs import process

T = TypeVar("T")


class HeadStarts(Generic[T]):
    """A result, or an exception, waits until it is taken. So a task ends as it would have without a head start."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor()
        self._waiting: dict[str, Future[T]] = {}
        self._closed = False

    def start(self, key: str, work: Callable[[], T]) -> None:
        def run() -> T:
            with process.stopping_when(lambda: self._closed):
                return work()

        if key not in self._waiting:
            self._waiting[key] = self._pool.submit(run)

    def take(self, key: str) -> T | None:
        """None if it was not started."""
        return self._waiting.pop(key).result() if key in self._waiting else None

    def close(self) -> list[T]:
        """Stops the work that nobody took, and gives the results of what had already ended."""
        self._closed = True
        self._pool.shutdown()
        return [each.result() for each in self._waiting.values() if each.exception() is None]
