"""xxh3-128 digests of bytes, files and JSON values."""

import io
import json
import math
import mmap
import os
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NewType

import xxhash

from cache import mapped

Digest = NewType("Digest", str)
"""Names some bytes."""

ActionKey = NewType("ActionKey", str)
"""Names one tool run, by everything that can change its result."""

_CHUNK = 1 << 20
_SMALL_CHUNK = 1 << 17
"""It stays in the processor's cache."""
_LARGE = 1 << 21


def digest_bytes(data: bytes) -> Digest:
    return Digest(xxhash.xxh3_128_hexdigest(data))


def digest_json(value: Any) -> Digest:
    """The order of an object's keys does not count."""
    return digest_bytes(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def digest_chunks(
    chunks: Iterable[bytes | mmap.mmap], copy_to: BinaryIO | None = None, most: float = math.inf
) -> Digest:
    """With `copy_to`, the digest is of the very bytes copied. Stops once there are more than `most`."""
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
        for window in mapped.windows(source.fileno()):
            yield window
            source.seek(len(window), os.SEEK_CUR)
    while chunk := source.read(_SMALL_CHUNK):
        yield chunk
