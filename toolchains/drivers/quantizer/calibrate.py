"""Finds the range of every float tensor of a TFLite model."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from toolchains.errors import ToolFailure, brief
from toolchains.samples import ranges, stream
from toolchains.tflite.runtime import Runtime

if TYPE_CHECKING:
    from toolchains.tflite.runner import Array, Axes


def calibrate(input_axes: Axes, percentile: float | None) -> dict[str, Any]:
    try:
        runtime = Runtime("model.tflite", keep_tensors=True)
        found = ranges.find(
            lambda: _activations(runtime, input_axes),
            {tensor["index"]: tensor["name"] for tensor in runtime.inputs},
            [tensor["index"] for tensor in runtime.interpreter.get_output_details()],
            percentile,
        )
    except (RuntimeError, ValueError) as error:
        raise ToolFailure(f"LiteRT cannot run the float model: {brief(error)}") from None
    Path("ranges.json").write_text(json.dumps(found))
    return {"tensors": len(found)}


def _activations(runtime: Runtime, input_axes: Axes) -> Iterator[tuple[int, Array]]:
    """Each computed float tensor's values for each sample."""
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
            yield index, values
