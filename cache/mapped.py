"""Reads a file where the system has cached it, since copying it out takes longer than hashing it."""

import mmap
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress

_WINDOW = 1 << 23
_POPULATE = 22
"""MADV_POPULATE_READ, which gives an error where touching the page would kill the process."""


def windows(descriptor: int) -> Iterator[mmap.mmap]:
    """The file from its start, as far as that is safe, which may be nothing. Each is valid until the next.

    Touching a mapped page that has been cut off the file kills the process. So we hold a lease, which makes a
    writer wait until this window is done, and stop as soon as one is waiting.
    """
    if sys.platform != "linux":
        return
    import fcntl

    with suppress(OSError, ValueError):
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal for a waiting writer is fatal
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        try:
            size = os.fstat(descriptor).st_size
            for start in range(0, size, _WINDOW):
                if fcntl.fcntl(descriptor, fcntl.F_GETLEASE) != fcntl.F_RDLCK:
                    return
                with mmap.mmap(descriptor, min(_WINDOW, size - start), access=mmap.ACCESS_READ, offset=start) as window:
                    window.madvise(_POPULATE)
                    yield window
        finally:
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
