"""Turns users' files into samples that fit a model's inputs."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toolchains.errors import Mistake
from toolchains.samples import holdout, images, parallel, stream, video
from toolchains.samples.arrays import StoredArray, open_arrays
from toolchains.samples.layout import image_size
from toolchains.samples.select import IMAGE_SUFFIXES, VIDEO_SUFFIXES, halved, spread
from toolchains.samples.stream import Array
from toolchains.samples.survey import survey

Tensor = Mapping[str, Any]
_NO_CLASS = -1
_NO_VECTOR = -2
"""Stands for boxes or a mask, which validation reads for itself."""
_BYTES_PER_STORED_BYTE = 40
"""To decode and turn a photograph."""
_FRAMES = 200
"""Of each video, unless there is a limit."""


class Chosen(NamedTuple):
    counts: Mapping[str, int]
    """By file, the samples that it holds."""
    frames: int
    """The most that are taken from one video."""
    indices: Sequence[int]
    """The places of the chosen ones, among the samples of all the files."""
    parted: bool
    """Whether they are one side of a holdout."""

    def origins(self) -> list[tuple[str, int, int]]:
        """For each: its file, how many samples that holds, and which of them it is."""
        every = [(path, count, place) for path, count in self.counts.items() for place in range(count)]
        return [every[index] for index in self.indices]


def choose(inputs: Sequence[Tensor], limit: int | None, half: int | None, held_out: bool | None) -> Chosen:
    """From the folder `samples`. `held_out` names a side, if the samples are to be parted."""
    frames = (limit or _FRAMES) if held_out is None else max(limit or 0, _FRAMES)
    counts = {path: _count_file(path, inputs, frames) for path in sorted(map(str, Path("samples").iterdir()))}
    pool: Sequence[int] = range(sum(counts.values()))
    held = [] if held_out is None else [each for path, count in counts.items() for each in _held(path, count, inputs)]
    if parted := holdout.are_enough(held):
        pool = [index for index in pool if held[index] == held_out]
    return Chosen(counts, frames, [pool[index] for index in halved(spread(len(pool), limit), half)], parted)


def _held(path: str, count: int, inputs: Sequence[Tensor]) -> Iterator[bool]:
    if path.endswith(IMAGE_SUFFIXES):
        yield holdout.bytes_are_held([Path(path).read_bytes()])
    elif path.endswith(VIDEO_SUFFIXES):
        yield from (holdout.frame_is_held(place, count) for place in range(count))
    else:
        with open_arrays(path) as arrays:
            for sample in zip(*(array.parts(count) for array in _match(path, arrays, inputs)), strict=True):
                yield holdout.bytes_are_held(values.tobytes() for values in sample)


def prepare(
    inputs: Sequence[Tensor],
    limit: int | None,
    half: int | None = None,
    held_out: bool | None = None,
    **preprocess: Any,
) -> dict[str, Any]:
    """The worker: from the folder `samples` to `samples.bin` and `labels.json`."""
    headers, chosen = [_header(tensor, preprocess) for tensor in inputs], choose(inputs, limit, half, held_out)
    paths, picked = list(chosen.counts), set(chosen.indices)
    labels: list[int | None] = []
    depths = Depths(inputs, headers)

    def makers() -> Iterator[Callable[[], Sample]]:
        every = (sample for path in paths for sample in _read_file(path, inputs, preprocess, chosen.frames))
        for index, (make, label) in enumerate(every):
            if index in picked:
                labels.append(label)
                yield make

    samples = parallel.in_order(lambda make: make(), makers(), _threads(paths))
    count = stream.write("samples.bin", map(depths.storable, samples), headers)
    if not count:
        raise Mistake(f"{paths[0]} has no frame that can be decoded.\nFix: replace or remove it")
    warnings, other_labels = [], _NO_CLASS in labels or _NO_VECTOR in labels
    if _NO_CLASS in labels:
        warnings.append(
            "the labels are not class numbers from 0, or one-hot rows, so only a function of yours can use them"
        )
    if other_labels:
        labels = [None] * count
    Path("labels.json").write_text(json.dumps(labels))
    if not depths.pixels and (any(preprocess["mean"]) or set(preprocess["std"]) != {1}):
        warnings.append("mean and std were not applied: no sample is an image or a uint8 array, so all count as ready")
    found = survey("samples.bin", [tensor["name"] for tensor in inputs]) | depths.facts()
    found |= {"other_labels": other_labels, "parted": chosen.parted}
    return {"count": count, "labelled": sum(label is not None for label in labels), "warnings": warnings, **found}


class Sample(NamedTuple):
    path: str
    arrays: list[Array]
    deep: bool = False
    """It is a picture of over 8 bits a channel, with its true values."""


class Depths:
    """Notes which inputs are fed pixels, and scales deep pictures, which the stream cannot hold as pixels."""

    def __init__(self, inputs: Sequence[Tensor], headers: Sequence[Tensor]) -> None:
        self.pixels: set[str] = set()
        self._inputs, self._headers = inputs, headers
        self._first: dict[bool, str] = {}
        self._brightest = -math.inf

    def storable(self, sample: Sample) -> list[Array]:
        pairs = zip(self._inputs, sample.arrays, strict=True)
        if fed := {tensor["name"] for tensor, values in pairs if sample.deep or values.dtype == np.uint8}:
            self.pixels |= fed
            self._first.setdefault(sample.deep, sample.path)
        if len(self._first) > 1:
            raise Mistake(
                f"{self._first[True]} has over 8 bits a channel, and {self._first[False]} has not, so no one scaling "
                "suits both.\nFix: save all the pictures at one depth"
            )
        if not sample.deep:
            return sample.arrays
        (values,), (header,) = sample.arrays, self._headers
        self._brightest = max(self._brightest, float(values.max()))
        scaled = (values - np.array(header["mean"], np.float32)) / np.array(header["std"], np.float32)
        return [_ready(np.rint(scaled) if "int" in header["dtype"] else scaled, self._inputs[0], sample.path)]

    def facts(self) -> dict[str, Any]:
        return {"pixels": sorted(self.pixels), "brightest_deep": self._brightest if self._first.get(True) else None}


def _threads(paths: Sequence[str]) -> int:
    """Arrays need no decoding, and a video is decoded in order."""
    if not all(path.endswith(IMAGE_SUFFIXES) for path in paths):
        return 1
    return parallel.threads_for(_BYTES_PER_STORED_BYTE * max(map(os.path.getsize, paths), default=0))


def stored_size(path: str, inputs: Sequence[Tensor]) -> tuple[int, int] | None:
    """The width and height of the pictures in a NumPy file, if it holds pictures."""
    if not path.endswith((".npy", ".npz")):
        return None
    with open_arrays(path) as arrays:
        _, picture, channels_first = _split(_match(path, arrays, inputs)[0], inputs[0])
    return (picture[1 + channels_first], picture[channels_first]) if picture else None


def _value_type(tensor: Tensor) -> str:
    """Samples for a quantized input are real values; whoever runs the model quantizes them."""
    return "float32" if tensor["scale"] else str(tensor["dtype"])


def _header(tensor: Tensor, preprocess: Mapping[str, Any]) -> dict[str, Any]:
    header = {"name": tensor["name"], "dtype": _value_type(tensor)}
    channels = image_size(tensor["shape"], tensor["layout"])[2] if tensor["layout"] else 1
    for key in ("mean", "std"):
        values = preprocess[key]
        if len(values) not in (1, channels):
            raise Mistake(
                f'[preprocess] {key} has {len(values)} values, but the input "{tensor["name"]}" '
                f"{tensor['shape']} has {channels} channel{'s' * (channels > 1)}.\n"
                "Fix: give one number, or one per channel"
            )
        shape = () if len(values) == 1 else (-1, 1, 1) if tensor["layout"] == "nchw" else (-1,)
        header[key] = np.reshape(values, shape).tolist()
    return header


def _count_file(path: str, inputs: Sequence[Tensor], frames: int) -> int:
    if path.endswith((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)):
        return video.count(path, frames) if path.endswith(VIDEO_SUFFIXES) else 1
    with open_arrays(path) as arrays:
        return _count(path, _match(path, arrays, inputs), inputs)


def _read_file(
    path: str, inputs: Sequence[Tensor], preprocess: Mapping[str, Any], frames: int
) -> Iterator[tuple[Callable[[], Sample], int | None]]:
    """Each sample as a function, so that a picture that is not picked is not resized."""
    of_folder = int(mark) if (mark := Path(path).stem.partition("-")[2]) else None
    if path.endswith((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)):
        if len(inputs) > 1 or not inputs[0]["layout"]:
            raise Mistake(
                f"{path} is an image, but the model takes {_describe(inputs)}, not one grey or colour image.\n"
                "Fix: give .npy or .npz samples, or set a batch of 1 with shapes in [export]"
            )

        def fitted(picture: Callable[[], Any]) -> Sample:
            pixels = images.fit(picture(), inputs[0], preprocess)
            return Sample(path, [pixels], pixels.dtype != np.uint8)

        pictures = video.frames(path, frames) if path.endswith(VIDEO_SUFFIXES) else [partial(images.decode, path)]
        yield from ((partial(fitted, picture), of_folder) for picture in pictures)
        return
    with open_arrays(path) as arrays:
        stored = _match(path, arrays, inputs)
        count = _count(path, stored, inputs)
        has_labels = "labels" in arrays and arrays["labels"] not in stored
        labels = _labels(arrays["labels"], count) if has_labels else [of_folder] * count
        columns = [_samples(array, tensor, preprocess) for array, tensor in zip(stored, inputs, strict=True)]
        for label, *sample in zip(labels, *columns, strict=True):
            yield partial(Sample, path, sample), label


def _describe(inputs: Sequence[Tensor]) -> str:
    return " and ".join(f'"{tensor["name"]}" {tensor["shape"]}' for tensor in inputs)


def _match(path: str, arrays: Mapping[str, StoredArray], inputs: Sequence[Tensor]) -> list[StoredArray]:
    """The array for each input: the one of its name, or else the only one that is not `labels`."""
    names = [tensor["name"] for tensor in inputs]
    missing = [name for name in names if name not in arrays]
    spare = [name for name in arrays if name != "labels" and name not in names]
    if missing and (len(missing) > 1 or len(spare) != 1):
        holds = "one array" if "" in arrays else f"the arrays {', '.join(arrays)}" if arrays else "no array"
        raise Mistake(
            f"{path} holds {holds}, and the model takes {_describe(inputs)}.\n"
            'Fix: save an .npz file with one array named after each input, and optionally "labels"'
        )
    return [arrays[name if name in arrays else spare[0]] for name in names]


def _count(path: str, stored: Sequence[StoredArray], inputs: Sequence[Tensor]) -> int:
    counts = [_split(array, tensor).samples for array, tensor in zip(stored, inputs, strict=True)]
    if len(set(counts)) > 1:
        raise Mistake(f"{path} holds {counts} samples for its inputs.\nFix: give each the same number")
    for array in stored:
        array.check_size(counts[0])
    return counts[0]


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


class _Split(NamedTuple):
    samples: int
    picture: tuple[int, ...] | None = None
    """The shape of one, if they are pictures for [preprocess]."""
    channels_first: bool = False


def _split(array: StoredArray, tensor: Tensor) -> _Split:
    shape, wanted = array.shape, _squeezed(tensor["shape"])
    if 0 in shape:
        raise Mistake(f"{array.where} is empty: its shape is {list(shape)}.\nFix: fill it, or remove it")
    readings = [(1, shape), *([(shape[0], shape[1:])] if shape else [])]
    fitting = next((count for count, one in readings if _squeezed(one) == wanted), None)
    pixels = array.dtype == np.uint8 and tensor["layout"]
    if pixels:
        height, width, channels = image_size(tensor["shape"], tensor["layout"])
        if fitting and tensor["layout"] == "nchw":
            return _Split(fitting, (channels, height, width), channels_first=True)
        if fitting:
            return _Split(fitting, (height, width, channels))
        for count, one in readings:
            if len(one) == 2 or (len(one) == 3 and one[2] in (1, 3, 4)):
                return _Split(count, one)
            if len(one) == 3 and one[0] in (1, channels):
                return _Split(count, one, channels_first=True)
    elif fitting:
        return _Split(fitting)
    if sorted(wanted) in (sorted(_squeezed(shape)), sorted(_squeezed(shape[1:]))):
        fix = "transpose it to the source model's order of axes"
    else:
        fix = "save one sample in that shape, or several stacked along a first axis"
    if tensor["layout"] and not pixels:
        fix += ". Only images and uint8 arrays are resized by [preprocess]"
    raise Mistake(f"{array.where} has the shape {list(shape)}, but the model takes {_describe([tensor])}.\nFix: {fix}")


def _samples(array: StoredArray, tensor: Tensor, preprocess: Mapping[str, Any]) -> Iterator[Array]:
    count, picture, channels_first = _split(array, tensor)
    for values in array.parts(count):
        if picture:
            pixels = values.reshape(picture)
            pixels = pixels.transpose(1, 2, 0) if channels_first else pixels
            yield images.fit(images.from_array(pixels), tensor, preprocess)
        elif values.dtype == np.uint8:
            yield values.reshape(tensor["shape"])
        else:
            yield _ready(values, tensor, array.where).reshape(tensor["shape"])


def _ready(values: Array, tensor: Tensor, where: str) -> Array:
    if tensor["scale"] and values.dtype == tensor["dtype"]:
        values = (values.astype(np.float32) - tensor["zero_point"]) * tensor["scale"]
    with np.errstate(all="ignore"):
        ready = values.astype(_value_type(tensor))
    if not (np.isfinite(values).all() and np.isfinite(ready).all()):
        raise Mistake(f"{where} holds NaN or infinity.\nFix: mend or remove those samples")
    if ready.dtype.kind != "f" and not np.array_equal(ready, values):
        raise Mistake(
            f'{where} holds values that do not fit the {ready.dtype} input "{tensor["name"]}".\n'
            f"Fix: save them as {ready.dtype}"
        )
    # The stream would take uint8 for pixels; the model's runner casts back.
    return ready.astype(np.int16) if ready.dtype == np.uint8 else ready


def _labels(array: StoredArray, count: int) -> Sequence[int | None]:
    """Class numbers, from class numbers or from one-hot rows."""
    if not math.prod(array.shape) or (count > 1 and array.shape[:1] != (count,)):
        raise Mistake(
            f"{array.where} has the shape {list(array.shape)}, not one class for each of the {count} samples.\n"
            "Fix: give class numbers from 0, or one-hot rows"
        )
    one = array.shape[count > 1 :]
    if len(_squeezed(one)) > 1:
        return [_NO_VECTOR] * count
    found = list(map(_class_of, array.parts(count))) if array.dtype.kind in "biuf" else [_NO_CLASS] * count
    return [_NO_VECTOR] * count if len(one) > 1 and one[-1] > 1 and _NO_CLASS in found else found  # one box each


def _class_of(row: Array) -> int:
    if row.size == 1:
        return int(row[0]) if row[0] >= 0 and float(row[0]).is_integer() else _NO_CLASS
    return int(row.argmax()) if np.count_nonzero(row) == 1 and row.max() == 1 else _NO_CLASS
