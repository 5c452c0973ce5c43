"""Matches the channels of the quantized `model.tflite` to those of `float.tflite`."""

from typing import Any

from toolchains.drivers.quantizer.in_litert import finish
from toolchains.errors import brief
from toolchains.formats.tflite import file, matching, reader, stepwise
from toolchains.formats.tflite.runner import Axes, in_layout
from toolchains.samples import subset

_MOST_SAMPLES = 100
_MOST_VALUES = 100_000_000
"""Every sample's values of a few tensors are held at once, so the largest tensor limits the number of samples."""


def match(input_axes: Axes) -> dict[str, Any]:
    """Where no layer can be matched, the result computes what the model did."""
    graph, model, count = reader.view("float.tflite"), file.load("model.tflite"), 0
    largest = max(each.size for node in graph.nodes for each in node.outputs)
    samples = subset.pick("samples.bin", max(1, min(_MOST_SAMPLES, _MOST_VALUES // largest)))
    moved = [in_layout(sample, input_axes) for sample in samples]
    if stepwise.is_possible(model):
        try:
            count = matching.match(file.load("float.tflite"), model, moved)
        except (RuntimeError, ValueError) as error:
            print(f"LiteRT cannot run the model an operator at a time: {brief(error)}")
            model = file.load("model.tflite")
    return finish(model) | {
        "rewrites": [f"matched the mean and spread of each channel in {count} layers"] * bool(count)
    }
