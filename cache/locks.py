"""Locks between processes and threads. The system frees them when their holder dies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """`on_wait` is called a few times a second while another holds the lock; it may raise to give up."""
    from filelock import FileLock, Timeout  # slow to import, and a run with nothing to do takes no lock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    while True:
        try:
            lock.acquire(timeout=0.2, poll_interval=0.02)
            break
        except Timeout:
            on_wait()
    try:
        yield
    finally:
        lock.release()
