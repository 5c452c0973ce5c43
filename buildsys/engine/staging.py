"""Copies users' files for a tool, and hashes the very bytes that it copies."""

import contextvars
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from buildsys.engine import capacity
from cache.digest import Digest, digest_chunks
from toolchains.envs import process

_CHUNK = 1 << 17
_FOR_A_THREAD = 50
_MOST_THREADS = 4


def copy_all(files: Sequence[tuple[str | Path, str]]) -> list[Digest | None]:
    """From each source to its destination. A source that is gone has no digest."""
    count = min(len(files) // _FOR_A_THREAD, _MOST_THREADS)
    if count < 2:
        return _copy_each(files)
    count = min(count, capacity.cores())
    parts = [files[len(files) * part // count : len(files) * (part + 1) // count] for part in range(count)]
    with ThreadPoolExecutor(count) as pool:
        copying = [pool.submit(contextvars.copy_context().run, _copy_each, part) for part in parts]
        return [digest for each in copying for digest in each.result()]


def _copy_each(files: Sequence[tuple[str | Path, str]]) -> list[Digest | None]:
    digests: list[Digest | None] = []
    for source, destination in files:
        process.raise_if_stopping()
        try:
            reading = os.open(source, os.O_RDONLY)
        except FileNotFoundError:
            digests.append(None)
            continue
        try:
            digests.append(digest_chunks(_copied(reading, destination)))
        finally:
            os.close(reading)
    return digests


def _copied(reading: int, destination: str) -> Iterator[bytes]:
    """With bare descriptors: for a small sample, file objects cost as much as the copy."""
    writing = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    try:
        os.fchmod(writing, 0o755)  # a mode is not keyed, so all get the same
        while chunk := os.read(reading, _CHUNK):
            yield chunk
            while chunk:
                chunk = chunk[os.write(writing, chunk) :]
    finally:
        os.close(writing)
