"""Reads `.npy` and `.npz` files a sample at a time."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np

from toolchains.errors import Mistake, brief
from toolchains.samples.stream import Array


class StoredArray:
    """An array of which only the header has been read."""

    def __init__(self, file: IO[bytes], where: str) -> None:
        self.where = where
        self._file = file
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        self.shape, self._fortran, self.dtype = read_header(file)

    def parts(self, count: int) -> Iterator[Array]:
        """The array cut along its first axis into `count` flat parts."""
        if self.dtype.kind not in "biuf":
            raise Mistake(f"{self.where} holds {self.dtype.name} values.\nFix: save an array of numbers")
        total = math.prod(self.shape)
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
                yield {"": StoredArray(stack.enter_context(open(path, "rb")), path)}
                return
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            yield {
                name: StoredArray(stack.enter_context(archive.open(f"{name}.npy")), f'{path}, array "{name}",')
                for name in names
            }
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Mistake(
            f"{path} is not a readable NumPy file: {brief(error)}.\nFix: save it again, or remove it"
        ) from None
