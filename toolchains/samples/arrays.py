"""Reads `.npy` and `.npz` files a sample at a time."""

from __future__ import annotations

import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np

from toolchains.errors import Mistake, brief
from toolchains.samples.stream import Array

_MOST_MB, _MOST_SAMPLES = 1000, 10_000_000


class StoredArray:
    """An array of which only the header has been read."""

    def __init__(self, file: IO[bytes], where: str, size: int) -> None:
        """`size` is that of the whole file, unpacked."""
        self.where = where
        self._file = file
        self._size = size
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        self.shape, self._fortran, self.dtype = read_header(file)

    def check_size(self, count: int) -> None:
        """For `count` samples, before any is read."""
        size = math.prod(self.shape) * self.dtype.itemsize
        if count > _MOST_SAMPLES or size > _MOST_MB * 10**6 * (1 if self._fortran else count):
            cause = f"over {_MOST_SAMPLES:,} samples" if count > _MOST_SAMPLES else f"over {_MOST_MB:,} MB in one piece"
            raise Mistake(
                f"{self.where} has the shape {list(self.shape)}, which is {cause}.\n"
                "Fix: save fewer or smaller samples, stacked along the first axis, in C order"
            )
        if size > self._size and not self.dtype.hasobject:
            raise EOFError("it ends early")

    def parts(self, count: int) -> Iterator[Array]:
        """The array cut along its first axis into `count` flat parts."""
        if self.dtype.kind not in "biuf":
            raise Mistake(f"{self.where} holds {self.dtype.name} values.\nFix: save an array of numbers")
        total = math.prod(self.shape)
        self.check_size(count)
        if self._fortran:  # a sample's values lie all over the file
            yield from self._take(total).reshape(self.shape, order="F").reshape(count, -1)
        else:
            for _ in range(count):
                yield self._take(total // count)

    def _take(self, values: int) -> Array:
        size = values * self.dtype.itemsize
        data = self._file.read(size)
        if len(data) < size:
            raise EOFError("it ends early")
        return np.frombuffer(data, self.dtype).astype(self.dtype.newbyteorder("="), copy=False)


@contextmanager
def open_arrays(path: str) -> Iterator[dict[str, StoredArray]]:
    """By name; an `.npy` file's only array is named ""."""
    try:
        with ExitStack() as stack:
            if path.endswith(".npy"):
                yield {"": StoredArray(stack.enter_context(open(path, "rb")), path, os.path.getsize(path))}
                return
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            yield {
                name: StoredArray(
                    stack.enter_context(archive.open(f"{name}.npy")),
                    f'{path}, array "{name}",',
                    archive.getinfo(f"{name}.npy").file_size,
                )
                for name in names
            }
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Mistake(
            f"{path} is not a readable NumPy file: {brief(error)}.\nFix: save it again, or remove it"
        ) from None
