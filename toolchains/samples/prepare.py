"""Turns users' files into samples that fit a model's inputs."""

import json
import math
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toolchains import parallel, progress
from toolchains.errors import Mistake
from toolchains.samples import arrays, holdout, images, stream, video
from toolchains.samples.arrays import BOXES_OR_MASK, NO_CLASS, Tensor
from toolchains.samples.layout import image_size
from toolchains.samples.select import IMAGE_SUFFIXES, VIDEO_SUFFIXES, halved, spread
from toolchains.samples.stream import Array

_BYTES_PER_STORED_BYTE = 40
"""Decoding and rotating a photograph takes about this many bytes for each byte of its file."""
_FRAMES = 200
"""This many frames are taken from each video, unless the recipe sets a limit."""


class Chosen(NamedTuple):
    counts: Mapping[str, int]
    """This says how many samples each file holds."""
    frames: int
    """At most this many frames are taken from one video."""
    indices: Sequence[int]
    """The chosen samples have these indices among the samples of all the files."""
    parted: bool
    """This is true if the samples were split, and these are the held-out ones or the rest."""

    def origins(self) -> list[tuple[str, int, int]]:
        """Gives each chosen sample's file, the number of samples in that file, and the sample's index there."""
        every = [(path, count, place) for path, count in self.counts.items() for place in range(count)]
        return [every[index] for index in self.indices]


def choose(inputs: Sequence[Tensor], limit: int | None, half: int | None, held_out: bool | None) -> Chosen:
    """Chooses from the folder `samples`. `held_out` says which side is wanted, or is None for no split."""
    frames = (limit or _FRAMES) if held_out is None else max(limit or 0, _FRAMES)
    counts = {path: _count_file(path, inputs, frames) for path in sorted(map(str, Path("samples").iterdir()))}
    pool: Sequence[int] = range(sum(counts.values()))
    sides = (each for path, count in counts.items() for each in _are_held(path, count, inputs))
    held = [] if held_out is None else list(sides)
    if parted := holdout.are_enough(held):
        pool = [index for index in pool if held[index] == held_out]
    return Chosen(counts, frames, [pool[index] for index in halved(spread(len(pool), limit), half)], parted)


def _are_held(path: str, count: int, inputs: Sequence[Tensor]) -> Iterator[bool]:
    if path.endswith(IMAGE_SUFFIXES):
        yield holdout.bytes_are_held([Path(path).read_bytes()])
    elif path.endswith(VIDEO_SUFFIXES):
        yield from (holdout.frame_is_held(place, count) for place in range(count))
    else:
        with arrays.opened(path, inputs) as (stored, _, _):
            for sample in zip(*(array.parts(count) for array in stored), strict=True):
                yield holdout.bytes_are_held(values.tobytes() for values in sample)


def prepare(
    inputs: Sequence[Tensor],
    limit: int | None,
    half: int | None = None,
    held_out: bool | None = None,
    **preprocess: Any,
) -> dict[str, Any]:
    """This worker reads the folder `samples`, and writes `samples.bin` and `labels.json`."""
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
    samples = progress.through(samples, lambda: len(labels) / len(picked))
    count = stream.write("samples.bin", map(depths.storable, samples), headers)
    if not count:
        raise Mistake(f"{paths[0]} has no frame that can be decoded.\nFix: replace or remove it")
    warnings, other_labels = [], NO_CLASS in labels or BOXES_OR_MASK in labels
    if NO_CLASS in labels:
        warnings.append(
            "the labels are not class numbers from 0, or one-hot rows, so only a function of yours can use them"
        )
    if other_labels:
        labels = [None] * count
    Path("labels.json").write_text(json.dumps(labels))
    if not depths.pixels and (any(preprocess["mean"]) or set(preprocess["std"]) != {1}):
        warnings.append("mean and std were not applied: no sample is an image or a uint8 array, so all count as ready")
    found = _survey([tensor["name"] for tensor in inputs], count) | depths.facts()
    found |= {"other_labels": other_labels, "parted": chosen.parted}
    return {"count": count, "labelled": sum(label is not None for label in labels), "warnings": warnings, **found}


class Sample(NamedTuple):
    path: str
    arrays: list[Array]
    deep: bool = False
    """A deep sample is a picture of over 8 bits a channel, which keeps its true values."""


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
        scaled = np.rint(scaled) if "int" in header["dtype"] else scaled
        return [arrays.ready_values(scaled, self._inputs[0], sample.path)]

    def facts(self) -> dict[str, Any]:
        return {"pixels": sorted(self.pixels), "brightest_deep": self._brightest if self._first.get(True) else None}


def _threads(paths: Sequence[str]) -> int:
    """Arrays need no decoding, and a video is decoded in order."""
    if not all(path.endswith(IMAGE_SUFFIXES) for path in paths):
        return 1
    return parallel.threads_for(_BYTES_PER_STORED_BYTE * max(map(os.path.getsize, paths), default=0))


def _header(tensor: Tensor, preprocess: Mapping[str, Any]) -> dict[str, Any]:
    header = {"name": tensor["name"], "dtype": arrays.value_type(tensor)}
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
    with arrays.opened(path, inputs) as (_, count, _):
        return count


def _read_file(
    path: str, inputs: Sequence[Tensor], preprocess: Mapping[str, Any], frames: int
) -> Iterator[tuple[Callable[[], Sample], int | None]]:
    """Yields a function that makes each sample, and its label, so that only the picked pictures are resized."""
    of_folder = int(mark) if (mark := Path(path).stem.partition("-")[2]) else None
    if path.endswith((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)):
        if len(inputs) > 1 or not inputs[0]["layout"]:
            raise Mistake(
                f"{path} is an image, but the model takes {arrays.describe_inputs(inputs)}, not one grey or colour "
                "image.\nFix: give .npy or .npz samples, or set a batch of 1 with shapes in [export]"
            )

        def fitted(picture: Callable[[], Any]) -> Sample:
            pixels = images.fit(picture(), inputs[0], preprocess)
            return Sample(path, [pixels], pixels.dtype != np.uint8)

        pictures = video.frames(path, frames) if path.endswith(VIDEO_SUFFIXES) else [partial(images.decode, path)]
        yield from ((partial(fitted, picture), of_folder) for picture in pictures)
        return
    with arrays.opened(path, inputs) as (stored, count, own_labels):
        labels = arrays.labels_in(own_labels, count) if own_labels else [of_folder] * count
        columns = [arrays.samples_in(array, tensor, preprocess) for array, tensor in zip(stored, inputs, strict=True)]
        for label, *sample in zip(labels, *columns, strict=True):
            yield partial(Sample, path, sample), label


def _survey(names: Sequence[str], count: int) -> dict[str, Any]:
    """Counts the distinct samples, and finds the range of the values that each input gets, for the checks."""
    seen: set[tuple[int, ...]] = set()
    lows, highs, squares = np.full(len(names), np.inf), np.full(len(names), -np.inf), np.zeros(len(names))
    for sample in stream.read("samples.bin"):
        seen.add(tuple(zlib.crc32(values.tobytes()) for values in sample))
        lows = np.minimum(lows, [values.min() for values in sample])
        highs = np.maximum(highs, [values.max() for values in sample])
        squares += [np.square(values, dtype=np.float64).mean() for values in sample]
    ranges = {
        name: {"low": float(low), "high": float(high), "rms": math.sqrt(total / count)}
        for name, low, high, total in zip(names, lows, highs, squares, strict=True)
        if math.isfinite(total)
    }
    return {"distinct": len(seen), "ranges": ranges}


def move_axes(axes: Sequence[Sequence[int] | None]) -> None:
    """This worker gives `samples.bin` the layout that `input_layout` gave the model. Pixels stay bytes."""
    tensors = stream.tensors_of("samples.bin")
    for tensor, order in zip(tensors, axes, strict=True):
        if order:
            tensor |= {key: np.array(tensor[key], ndmin=4).transpose(order).tolist() for key in ("mean", "std")}
    moved = (
        [each.transpose(order) if order else each for each, order in zip(sample, axes, strict=True)]
        for sample in stream.as_stored("samples.bin")
    )
    stream.write("moved.bin", moved, tensors)
