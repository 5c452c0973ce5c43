"""Locks between processes and threads. The system frees them when their holder dies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class _Busy(Exception):
    pass


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """`on_wait` is called many times a second while another holds the lock; it may raise to give up."""
    from filelock import FileLock, Timeout  # slow to import, and a run with nothing to do takes no lock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, thread_local=False)
    patience = 0.0
    while True:
        try:
            lock.acquire(timeout=patience, poll_interval=0.005)
            break
        except Timeout:
            on_wait()
            patience = 0.1
    try:
        yield
    finally:
        lock.release()


def _give_up() -> None:
    raise _Busy


def is_held(path: Path) -> bool:
    with suppress(_Busy), locked(path, _give_up):
        return False
    return True


def remove_if_idle(path: Path) -> None:
    """Safe, because whoever then wins a lock on the removed file sees that it is gone, and tries again."""
    with suppress(_Busy, OSError), locked(path, _give_up):
        path.unlink()
