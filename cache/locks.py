"""Locks between processes and threads. The system frees them when their holder dies."""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """`on_wait` is called many times a second while another holds the lock; it may raise to give up."""
    next_call = 0.0
    while not (release := _try_lock(path)):
        if time.monotonic() >= next_call:
            on_wait()
            next_call = time.monotonic() + 0.1
        time.sleep(0.005)
    try:
        yield
    finally:
        release()


def _try_lock(path: Path) -> Callable[[], None] | None:
    """Returns a function that frees the lock, or None if another holds it.

    We call flock ourselves because a build takes thousands of locks, and filelock needs a millisecond for each.
    """
    if sys.platform == "win32":
        return _try_filelock(path)
    import fcntl

    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno == errno.ENOSYS:  # a disk without locks, on which the file itself must be the lock
                return _try_filelock(path.with_name(f"{path.name}.held"))
            if error.errno in (errno.EAGAIN, errno.EACCES):
                return None
            raise
        # A child that is being started holds a copy of the descriptor, so closing ours would not free it at once.
        stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        return stack.pop_all().close if _still_there(descriptor, path) else None


def _still_there(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    return False


def _try_filelock(path: Path) -> Callable[[], None] | None:
    from filelock import FileLock, Timeout

    lock = FileLock(path, thread_local=False)
    with suppress(Timeout):
        lock.acquire(timeout=0)
        return lock.release
    return None


def is_held(path: Path) -> bool:
    if release := _try_lock(path):
        release()
    return not release


def remove_if_idle(path: Path) -> None:
    """This is safe, because whoever then wins a lock on the removed file sees that it is gone, and tries again."""
    with suppress(OSError), ExitStack() as stack:
        if release := _try_lock(path):
            stack.callback(release)
            path.unlink()
