"""Finds the range of every float tensor, a sample at a time. The samples' order does not count."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from toolchains.errors import Mistake, ToolFailure, brief
from toolchains.samples import stream
from toolchains.tflite.runtime import Runtime

if TYPE_CHECKING:
    from toolchains.tflite.runner import Array, Axes

_BINS = 4096
_HUGE = 1e30


def calibrate(input_axes: Axes, calibration_method: str, percentile: float = 100) -> dict[str, Any]:
    try:
        runtime = Runtime("model.tflite", keep_tensors=True)
        ranges: dict[int, tuple[float, float]] = {}
        for index, values in _activations(runtime, input_axes):
            least, most = ranges.get(index, (np.inf, -np.inf))
            ranges[index] = float(values.min(initial=least)), float(values.max(initial=most))
        ranges = {index: (low, high) if low <= high else (0, 0) for index, (low, high) in ranges.items()}
        if calibration_method == "percentile":
            ranges |= _clipped(runtime, input_axes, ranges, percentile)
    except (RuntimeError, ValueError) as error:
        raise ToolFailure(f"LiteRT cannot run the float model: {brief(error)}") from None
    for tensor in runtime.inputs:
        if ranges.get(tensor["index"]) == (0, 0):
            raise Mistake(
                f'the input "{tensor["name"]}" is zero in every calibration sample, so any other value would be '
                "clipped.\nFix: give it typical values, also if it is a state that starts at zero"
            )
    Path("ranges.json").write_text(json.dumps(ranges))
    return {"tensors": len(ranges)}


def _activations(runtime: Runtime, input_axes: Axes) -> Iterator[tuple[int, Array]]:
    """Each computed float tensor's values for each sample, without those that stand for infinity."""
    interpreter = runtime.interpreter
    computed = {int(index) for node in interpreter._get_ops_details() for index in node["outputs"]}
    computed |= {tensor["index"] for tensor in runtime.inputs}
    floats = [each["index"] for each in interpreter.get_tensor_details() if each["dtype"] == np.float32]
    indices = [index for index in floats if index in computed]
    for sample in stream.read("samples.bin"):
        runtime.run(sample, input_axes)
        for index in indices:
            try:
                values = interpreter.get_tensor(index)
            except ValueError:  # it has no elements
                values = np.zeros(0, np.float32)
            ordinary = values.min(initial=0) > -_HUGE and values.max(initial=0) < _HUGE
            yield index, values if ordinary else values[np.abs(values) < _HUGE]


def _clipped(
    runtime: Runtime, input_axes: Axes, ranges: dict[int, tuple[float, float]], percentile: float
) -> dict[int, tuple[float, float]]:
    # Not the edges: an output's rarest values, such as a detector's best scores, are the ones that matter.
    edges = {tensor["index"] for tensor in (*runtime.inputs, *runtime.interpreter.get_output_details())}
    counts = {
        index: np.zeros(_BINS, np.int64) for index, (low, high) in ranges.items() if low < high and index not in edges
    }
    for index, values in _activations(runtime, input_axes):
        if index in counts:
            counts[index] += np.histogram(values.astype(np.float64), _BINS, ranges[index])[0]
    clipped = {}
    for index, histogram in counts.items():
        bounds = np.linspace(*ranges[index], _BINS + 1)
        spare = histogram.sum() * (100 - percentile) / 100
        below, above = (np.searchsorted(each.cumsum(), spare, "right") for each in (histogram, histogram[::-1]))
        clipped[index] = float(bounds[below]), float(bounds[_BINS - above])
    return clipped
