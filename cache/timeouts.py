"""Bounds the time that one run loses to a remote, however many requests it makes."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from cache.backends import BackendError

T = TypeVar("T")
_FREE_SECONDS = 1.0
"""A healthy server may take this long to answer, so this part of each call is not charged to the budget."""


class TimeBudget:
    def __init__(self, seconds: float, on_wait: Callable[[], None]) -> None:
        """`on_wait` is called a few times a second during a call; it may raise to give up."""
        self._left = seconds
        self._on_wait = on_wait
        self._last_transfer = 0.0
        self.spent = False

    def note_progress(self) -> None:
        """A transfer calls this for each chunk. Once the budget is spent, the exception ends the transfer."""
        if self.spent:
            raise BackendError("was given up on")
        self._last_transfer = time.monotonic()

    def call(self, function: Callable[[], T], transfer: bool = False) -> T:
        """Runs `function` on a thread of its own, since a dead NFS mount blocks for ever and has no timeout to set.

        A transfer may take any time, as long as bytes move.
        """
        future: Future[T] = Future()

        def work() -> None:
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

        started = time.monotonic()
        threading.Thread(target=work, daemon=True).start()
        while not wait([future], 0.05).done:
            self._on_wait()
            # Our own transfers may use all the bandwidth, so a wait counts only from their last progress.
            if self.spent or time.monotonic() - max(started, self._last_transfer) > max(self._left, _FREE_SECONDS):
                raise BackendError("did not answer in time")
        if not transfer:
            self._left -= max(0, time.monotonic() - max(started, self._last_transfer) - _FREE_SECONDS)
        return future.result()
