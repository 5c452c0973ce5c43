"""Fits the arrays in a user's file to a model's inputs, and reads their labels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from toolchains.errors import Mistake
from toolchains.samples import images
from toolchains.samples.arrays import StoredArray
from toolchains.samples.layout import image_size
from toolchains.samples.stream import Array

Tensor = Mapping[str, Any]
NO_CLASS = -1
NO_VECTOR = -2
"""Stands for boxes or a mask, which validation reads for itself."""


def value_type(tensor: Tensor) -> str:
    """Samples for a quantized input are real values; whoever runs the model quantizes them."""
    return "float32" if tensor["scale"] else str(tensor["dtype"])


def describe(inputs: Sequence[Tensor]) -> str:
    return " and ".join(f'"{tensor["name"]}" {tensor["shape"]}' for tensor in inputs)


def match(path: str, arrays: Mapping[str, StoredArray], inputs: Sequence[Tensor]) -> list[StoredArray]:
    """The array for each input: the one of its name, or else the only one that is not `labels`."""
    names = [tensor["name"] for tensor in inputs]
    missing = [name for name in names if name not in arrays]
    spare = [name for name in arrays if name != "labels" and name not in names]
    if missing and (len(missing) > 1 or len(spare) != 1):
        holds = "one array" if "" in arrays else f"the arrays {', '.join(arrays)}" if arrays else "no array"
        raise Mistake(
            f"{path} holds {holds}, and the model takes {describe(inputs)}.\n"
            'Fix: save an .npz file with one array named after each input, and optionally "labels"'
        )
    return [arrays[name if name in arrays else spare[0]] for name in names]


def count_in(path: str, stored: Sequence[StoredArray], inputs: Sequence[Tensor]) -> int:
    counts = [split(array, tensor).samples for array, tensor in zip(stored, inputs, strict=True)]
    if len(set(counts)) > 1:
        raise Mistake(f"{path} holds {counts} samples for its inputs.\nFix: give each the same number")
    for array in stored:
        array.check_size(counts[0])
    return counts[0]


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


class Split(NamedTuple):
    samples: int
    picture: tuple[int, ...] | None = None
    """The shape of one, if they are pictures for [preprocess]."""
    channels_first: bool = False


def split(array: StoredArray, tensor: Tensor) -> Split:
    shape, wanted = array.shape, _squeezed(tensor["shape"])
    if 0 in shape:
        raise Mistake(f"{array.where} is empty: its shape is {list(shape)}.\nFix: fill it, or remove it")
    readings = [(1, shape), *([(shape[0], shape[1:])] if shape else [])]
    fitting = next((count for count, one in readings if _squeezed(one) == wanted), None)
    pixels = array.dtype == np.uint8 and tensor["layout"]
    if pixels:
        height, width, channels = image_size(tensor["shape"], tensor["layout"])
        if fitting and tensor["layout"] == "nchw":
            return Split(fitting, (channels, height, width), channels_first=True)
        if fitting:
            return Split(fitting, (height, width, channels))
        for count, one in readings:
            if len(one) == 2 or (len(one) == 3 and one[2] in (1, 3, 4)):
                return Split(count, one)
            if len(one) == 3 and one[0] in (1, channels):
                return Split(count, one, channels_first=True)
    elif fitting:
        return Split(fitting)
    if sorted(wanted) in (sorted(_squeezed(shape)), sorted(_squeezed(shape[1:]))):
        fix = "transpose it to the source model's order of axes"
    else:
        fix = "save one sample in that shape, or several stacked along a first axis"
    if tensor["layout"] and not pixels:
        fix += ". Only images and uint8 arrays are resized by [preprocess]"
    raise Mistake(f"{array.where} has the shape {list(shape)}, but the model takes {describe([tensor])}.\nFix: {fix}")


def samples_in(array: StoredArray, tensor: Tensor, preprocess: Mapping[str, Any]) -> Iterator[Array]:
    count, picture, channels_first = split(array, tensor)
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
    # The stream would take uint8 for pixels; the model's runner casts back.
    return ready.astype(np.int16) if ready.dtype == np.uint8 else ready


def labels_in(array: StoredArray, count: int) -> Sequence[int | None]:
    """Class numbers, from class numbers or from one-hot rows."""
    if not math.prod(array.shape) or (count > 1 and array.shape[:1] != (count,)):
        raise Mistake(
            f"{array.where} has the shape {list(array.shape)}, not one class for each of the {count} samples.\n"
            "Fix: give class numbers from 0, or one-hot rows"
        )
    one = array.shape[count > 1 :]
    if len(_squeezed(one)) > 1:
        return [NO_VECTOR] * count
    found = list(map(_class_of, array.parts(count))) if array.dtype.kind in "biuf" else [NO_CLASS] * count
    return [NO_VECTOR] * count if len(one) > 1 and one[-1] > 1 and NO_CLASS in found else found  # one box each


def _class_of(row: Array) -> int:
    if row.size == 1:
        return int(row[0]) if row[0] >= 0 and float(row[0]).is_integer() else NO_CLASS
    return int(row.argmax()) if np.count_nonzero(row) == 1 and row.max() == 1 else NO_CLASS
