"""Computes the xxh3-128 digests of bytes, files and JSON values."""

import io
import json
import math
import mmap
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NewType

import xxhash

Digest = NewType("Digest", str)
"""A digest names some bytes by their content."""

ActionKey = NewType("ActionKey", str)
"""A key names one tool run by everything that can change its result."""

_CHUNK = 1 << 20
_SMALL_CHUNK = 1 << 17
"""A chunk of this size stays in the processor's cache while it is hashed."""
_LARGE = 1 << 21
_WINDOW = 1 << 23
_POPULATE = 22
"""This is MADV_POPULATE_READ, which returns an error where touching the page would kill the process."""


def digest_bytes(data: bytes) -> Digest:
    return Digest(xxhash.xxh3_128_hexdigest(data))


def digest_json(value: Any) -> Digest:
    """The order of an object's keys does not count."""
    return digest_bytes(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def digest_chunks(
    chunks: Iterable[bytes | mmap.mmap], copy_to: BinaryIO | None = None, most: float = math.inf
) -> Digest:
    """Also writes the chunks to `copy_to`, if that is given. Stops once it has read more than `most` bytes."""
    state = xxhash.xxh3_128()
    for chunk in chunks:
        state.update(chunk)
        if copy_to is not None:
            copy_to.write(chunk)
        most -= len(chunk)
        if most < 0:
            break
    return Digest(state.hexdigest())


def read_chunks(path: str | os.PathLike[str]) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as source:
        while chunk := source.read(_CHUNK):
            yield chunk


def digest_file(path: str | os.PathLike[str], copy_to: BinaryIO | None = None) -> Digest:
    with open(path, "rb", buffering=0) as source:
        return digest_chunks(_chunks(source, copy_to is None), copy_to)


def _chunks(source: io.FileIO, may_map: bool) -> Iterator[bytes | mmap.mmap]:
    if may_map and os.fstat(source.fileno()).st_size >= _LARGE:
        for window in mapped_windows(source.fileno()):
            yield window
            source.seek(len(window), os.SEEK_CUR)
    while chunk := source.read(_SMALL_CHUNK):
        yield chunk


def mapped_windows(descriptor: int) -> Iterator[mmap.mmap]:
    """Maps a file piece by piece, since copying it out of the system's cache takes longer than hashing it.

    Each window is valid until the next. Touching a mapped page that has been cut off the file kills the process, so we
    hold a kernel lease, which makes a writer wait until this window is done. We stop as soon as a writer is waiting, or
    at once if we get no lease, and the caller reads the rest.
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
