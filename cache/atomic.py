"""Writes files so that a reader sees all of one or none of it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def scratch_name(folder: Path) -> Path:
    return folder / f".tmp-{os.urandom(8).hex()}"


def is_scratch(name: str) -> bool:
    return bool(re.fullmatch(r"\.tmp-[0-9a-f]{16}", name))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a new file, which replaces `path` if the block ends without an exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_name(path.parent)
    try:
        with scratch.open("wb") as file:
            yield file
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
