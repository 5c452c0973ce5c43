"""Reads and writes the file in which samples, and a model's outputs for them, pass between actions.

It holds a line of JSON, then each sample's arrays in `.npy` form. It is written and read a sample at a time, so memory
does not grow with their number. Old runtimes read it, so this module keeps to Python 3.8.
"""

from __future__ import annotations

import io
import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolchains import progress

Array = NDArray[Any]


def write(path: str, samples: Iterable[Sequence[Array]], tensors: Sequence[Mapping[str, Any]]) -> int:
    """Returns the number of samples. Each of `tensors` has a `name`.

    Where it also has `mean` and `std`, its uint8 arrays are pixels, which `read` normalizes. Storing
    them as they are takes a quarter of the space.
    """
    written = 0
    with open(path, "wb") as file:
        file.write(json.dumps({"format": 1, "tensors": tensors}, sort_keys=True).encode() + b"\n")
        for arrays in samples:
            assert len(arrays) == len(tensors)
            for array in arrays:
                np.save(file, np.asarray(array, order="C"), allow_pickle=False)
            written += 1
    return written


def read(path: str, share: int = 0, shares: int = 1) -> Iterator[list[Array]]:
    """Yields all the samples, or one of several equal shares of them."""
    tensors = tensors_of(path)
    for sample in itertools.islice(as_stored(path), share, None, shares):
        yield list(map(ready, sample, tensors))


def count(path: str, most: int | None = None) -> int:
    return sum(1 for _ in itertools.islice(as_stored(path), most))


def tensors_of(path: str) -> list[dict[str, Any]]:
    with open(path, "rb") as file:
        return list(json.loads(file.readline())["tensors"])


def as_stored(path: str) -> Iterator[list[Array]]:
    """Yields the samples without normalizing their pixels."""
    with open(path, "rb") as file:
        tensors = json.loads(file.readline())["tensors"]
        size = os.path.getsize(path)
        for _ in progress.through(iter(lambda: file.peek(1), b""), lambda: file.tell() / size):
            yield [_load(file) for _ in tensors]


def _load(file: io.BufferedReader) -> Array:
    """Works like `np.load`, but remembers headers, since parsing one is most of the time that a small array takes."""
    start = file.read(10)
    if start[:8] != np.lib.format.magic(1, 0):
        file.seek(-len(start), io.SEEK_CUR)
        return np.asarray(np.load(file, allow_pickle=False))
    shape, _, dtype = _described(start[8:] + file.read(int.from_bytes(start[8:], "little")))
    data = bytearray(math.prod(shape) * dtype.itemsize)
    return np.frombuffer(memoryview(data)[: file.readinto(data)], dtype).reshape(shape)


@lru_cache(maxsize=256)
def _described(header: bytes) -> Any:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))


def ready(array: Array, tensor: Mapping[str, Any]) -> Array:
    if "mean" not in tensor or array.dtype != np.uint8:
        return array
    values = (array - np.array(tensor["mean"], np.float32)) / np.array(tensor["std"], np.float32)
    dtype = np.dtype(tensor["dtype"])
    if dtype.kind in "iu":
        values = np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(values, dtype)
