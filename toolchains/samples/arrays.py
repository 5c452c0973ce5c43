"""Reads `.npy` and `.npz` files a sample at a time, fits their arrays to a model's inputs, and reads labels."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from toolchains.errors import Mistake, brief
from toolchains.samples import images
from toolchains.samples.layout import image_size
from toolchains.samples.stream import Array

_MOST_MB, _MOST_SAMPLES = 1000, 10_000_000
Tensor = Mapping[str, Any]
NO_CLASS = -1
BOXES_OR_MASK = -2
"""This stands in place of a class where the label is boxes, a mask or text, which validation reads for itself."""


class StoredArray:
    """An array of which only the header has been read."""

    def __init__(self, file: IO[bytes], where: str, size: int) -> None:
        """`size` is the number of bytes in the whole `.npy` file, once it is unpacked."""
        self.where = where
        self._file = file
        self._size = size
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        self.shape, self._fortran, self.dtype = read_header(file)

    def check_size(self, count: int) -> None:
        """Refuses an array of `count` samples that is too large or cut short, before any sample is read."""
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
        """Cuts the array along its first axis into `count` flat parts."""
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
    """Gives the file's arrays by name. The only array of an `.npy` file is named ""."""
    try:
        with ExitStack() as stack:
            if path.endswith(".npy"):
                yield {"": StoredArray(stack.enter_context(open(path, "rb")), path, os.path.getsize(path))}
                return
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = {each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")}
            yield {
                name: StoredArray(stack.enter_context(archive.open(each)), f'{path}, array "{name}",', each.file_size)
                for name, each in members.items()
            }
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Mistake(
            f"{path} is not a readable NumPy file: {brief(error)}.\nFix: save it again, or remove it"
        ) from None


def value_type(tensor: Tensor) -> str:
    """Samples for a quantized input are real values; whoever runs the model quantizes them."""
    return "float32" if tensor["scale"] else str(tensor["dtype"])


def describe_inputs(inputs: Sequence[Tensor]) -> str:
    return " and ".join(f'"{tensor["name"]}" {tensor["shape"]}' for tensor in inputs)


def _arrays_for(path: str, arrays: Mapping[str, StoredArray], inputs: Sequence[Tensor]) -> list[StoredArray]:
    """Picks for each input the array of its name, or else the only one that is not `labels`."""
    names = [tensor["name"] for tensor in inputs]
    missing = [name for name in names if name not in arrays]
    spare = [name for name in arrays if name != "labels" and name not in names]
    if missing and (len(missing) > 1 or len(spare) != 1):
        holds = "one array" if "" in arrays else f"the arrays {', '.join(arrays)}" if arrays else "no array"
        raise Mistake(
            f"{path} holds {holds}, and the model takes {describe_inputs(inputs)}.\n"
            'Fix: save an .npz file with one array named after each input, and optionally "labels"'
        )
    return [arrays[name if name in arrays else spare[0]] for name in names]


@contextmanager
def opened(path: str, inputs: Sequence[Tensor]) -> Iterator[tuple[list[StoredArray], int, StoredArray | None]]:
    """Gives the file's array for each input, the number of samples in them, and the array of labels if there is one."""
    with open_arrays(path) as arrays:
        stored, labels = _arrays_for(path, arrays, inputs), arrays.get("labels")
        counts = [interpret_shape(array, tensor).samples for array, tensor in zip(stored, inputs, strict=True)]
        if len(set(counts)) > 1:
            raise Mistake(f"{path} holds {counts} samples for its inputs.\nFix: give each the same number")
        for array in stored:
            array.check_size(counts[0])
        yield stored, counts[0], None if labels in stored else labels


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


class Interpretation(NamedTuple):
    samples: int
    picture: tuple[int, ...] | None = None
    """If the samples are pictures that go through [preprocess], this is the shape of one."""
    channels_first: bool = False


def interpret_shape(array: StoredArray, tensor: Tensor) -> Interpretation:
    shape, wanted = array.shape, _squeezed(tensor["shape"])
    if 0 in shape:
        raise Mistake(f"{array.where} is empty: its shape is {list(shape)}.\nFix: fill it, or remove it")
    readings = [(1, shape), *([(shape[0], shape[1:])] if shape else [])]
    fitting = next((count for count, one in readings if _squeezed(one) == wanted), None)
    pixels = array.dtype == np.uint8 and tensor["layout"]
    if pixels:
        height, width, channels = image_size(tensor["shape"], tensor["layout"])
        if fitting and tensor["layout"] == "nchw":
            return Interpretation(fitting, (channels, height, width), channels_first=True)
        if fitting:
            return Interpretation(fitting, (height, width, channels))
        for count, one in readings:
            if len(one) == 2 or (len(one) == 3 and one[2] in (1, 3, 4)):
                return Interpretation(count, one)
            if len(one) == 3 and one[0] in (1, channels):
                return Interpretation(count, one, channels_first=True)
    elif fitting:
        return Interpretation(fitting)
    if sorted(wanted) in (sorted(_squeezed(shape)), sorted(_squeezed(shape[1:]))):
        fix = "transpose it to the source model's order of axes"
    else:
        fix = "save one sample in that shape, or several stacked along a first axis"
    if tensor["layout"] and not pixels:
        fix += ". Only images and uint8 arrays are resized by [preprocess]"
    raise Mistake(
        f"{array.where} has the shape {list(shape)}, but the model takes {describe_inputs([tensor])}.\nFix: {fix}"
    )


def samples_in(array: StoredArray, tensor: Tensor, preprocess: Mapping[str, Any]) -> Iterator[Array]:
    count, picture, channels_first = interpret_shape(array, tensor)
    for values in array.parts(count):
        if picture:
            pixels = values.reshape(picture)
            pixels = pixels.transpose(1, 2, 0) if channels_first else pixels
            yield images.fit(images.from_array(pixels), tensor, preprocess)
        elif values.dtype == np.uint8:
            yield values.reshape(tensor["shape"])
        else:
            yield ready_values(values, tensor, array.where).reshape(tensor["shape"])


def ready_values(values: Array, tensor: Tensor, where: str) -> Array:
    if tensor["scale"] and values.dtype == tensor["dtype"]:
        values = (values.astype(np.float32) - tensor["zero_point"]) * tensor["scale"]
    with np.errstate(all="ignore"):
        ready = values.astype(value_type(tensor))
    if not (np.isfinite(values).all() and np.isfinite(ready).all()):
        raise Mistake(f"{where} holds NaN or infinity.\nFix: mend or remove those samples")
    if ready.dtype.kind != "f" and not np.array_equal(ready, values):
        raise Mistake(
            f'{where} holds values that do not fit the {ready.dtype} input "{tensor["name"]}".\n'
            f"Fix: save them as {ready.dtype}"
        )
    # The stream would take uint8 values for pixels, so we widen them, and the model's runner casts them back.
    return ready.astype(np.int16) if ready.dtype == np.uint8 else ready


def labels_in(array: StoredArray, count: int) -> Sequence[int | None]:
    """Reads each sample's class, which may be stored as a number or as a one-hot row."""
    if not math.prod(array.shape) or (count > 1 and array.shape[:1] != (count,)):
        raise Mistake(
            f"{array.where} has the shape {list(array.shape)}, not one class for each of the {count} samples.\n"
            "Fix: give class numbers from 0, or one-hot rows"
        )
    one = array.shape[count > 1 :]
    if len(_squeezed(one)) > 1:
        return [BOXES_OR_MASK] * count
    found = list(map(_class_of, array.parts(count))) if array.dtype.kind in "biuf" else [NO_CLASS] * count
    return [BOXES_OR_MASK] * count if len(one) > 1 and one[-1] > 1 and NO_CLASS in found else found  # one box each


def _class_of(row: Array) -> int:
    if row.size == 1:
        return int(row[0]) if row[0] >= 0 and float(row[0]).is_integer() else NO_CLASS
    if row.dtype.kind == "i" and row.max() > 1:  # a line's characters
        return BOXES_OR_MASK
    return int(row.argmax()) if np.count_nonzero(row) == 1 and row.max() == 1 else NO_CLASS
