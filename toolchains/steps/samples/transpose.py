"""Gives prepared samples the layout that `input_layout` gave the model."""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from toolchains.samples import stream


def move(axes: Sequence[Sequence[int] | None]) -> None:
    # This avoids `stream.read`, which would turn pixels into floats of four times the size.
    with open("samples.bin", "rb") as file:
        tensors = json.loads(file.readline())["tensors"]
        for tensor, order in zip(tensors, axes, strict=True):
            if order:
                tensor |= {key: np.array(tensor[key], ndmin=4).transpose(order).tolist() for key in ("mean", "std")}

        def samples() -> Iterator[list[stream.Array]]:
            while file.peek(1):
                arrays = [np.load(file, allow_pickle=False) for _ in tensors]
                yield [each.transpose(order) if order else each for each, order in zip(arrays, axes, strict=True)]

        stream.write("moved.bin", samples(), tensors)
