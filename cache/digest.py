"""xxh3-128 digests of bytes, files and JSON values."""

import io
import json
import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO, NewType

import xxhash

Digest = NewType("Digest", str)
"""Names some bytes."""

ActionKey = NewType("ActionKey", str)
"""Names one tool run, by everything that can change its result."""

_CHUNK = 1 << 20
_SMALL_CHUNK = 1 << 17
"""It stays in the processor's cache."""
_LARGE, _LARGE_CHUNK, _AHEAD = 1 << 25, 1 << 22, 3


def digest_bytes(data: bytes) -> Digest:
    return Digest(xxhash.xxh3_128_hexdigest(data))


def digest_json(value: Any) -> Digest:
    """The order of an object's keys does not count."""
    return digest_bytes(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def digest_chunks(
    chunks: Iterable[bytes | memoryview], copy_to: BinaryIO | None = None, most: float = math.inf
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
        large = os.fstat(source.fileno()).st_size >= _LARGE
        return digest_chunks(_read_ahead(source) if large else iter(partial(source.read, _SMALL_CHUNK), b""), copy_to)


def _read_ahead(source: io.FileIO) -> Iterator[memoryview]:
    """Even from memory, reading takes as long as hashing, so the next chunk is read while this one is hashed."""
    from concurrent.futures import ThreadPoolExecutor

    buffers = [memoryview(bytearray(_LARGE_CHUNK)) for _ in range(_AHEAD)]
    with ThreadPoolExecutor(1) as reader:
        pending = deque((buffer, reader.submit(source.readinto, buffer)) for buffer in buffers)
        while size := pending[0][1].result():
            buffer = pending.popleft()[0]
            yield buffer[:size]
            pending.append((buffer, reader.submit(source.readinto, buffer)))
