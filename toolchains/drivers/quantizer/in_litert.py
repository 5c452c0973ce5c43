"""The steps that need only LiteRT: finding the float tensors' ranges, and casting a quantized model's edges."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from toolchains.formats.tflite import edges, file, reader
from toolchains.formats.tflite.runner import Array, Axes, failing_as
from toolchains.formats.tflite.runtime import Runtime
from toolchains.samples import parallel, ranges, stream


def calibrate(input_axes: Axes, percentile: float | None) -> dict[str, int]:
    with failing_as("LiteRT cannot run the float model"):
        runtime = Runtime("model.tflite", keep_tensors=True)
        count = parallel.threads_for(runtime.memory())
        found = ranges.find_in_shares(
            [partial(_activations, runtime, input_axes, share, count) for share in range(count)],
            {tensor["index"]: tensor["name"] for tensor in runtime.inputs},
            [tensor["index"] for tensor in runtime.interpreter.get_output_details()],
            percentile,
        )
    Path("ranges.json").write_text(json.dumps(found))
    return {"tensors": len(found)}


def _activations(first: Runtime, input_axes: Axes, share: int, shares: int) -> Iterator[tuple[int, Array]]:
    """Gives the values of each computed float tensor, for each sample of one share."""
    with first.borrowed() as runtime:
        interpreter = runtime.interpreter
        computed = {int(index) for node in interpreter._get_ops_details() for index in node["outputs"]}
        computed |= {tensor["index"] for tensor in runtime.inputs}
        floats = [each["index"] for each in interpreter.get_tensor_details() if each["dtype"] == np.float32]
        indices = [index for index in floats if index in computed]
        for sample in stream.read("samples.bin", share, shares):
            runtime.run(sample, input_axes)
            for index in indices:
                try:
                    values = interpreter.get_tensor(index)
                except ValueError:  # It has no elements.
                    values = np.zeros(0, np.float32)
                yield index, values


def cast(input_type: str | None, output_type: str | None) -> dict[str, object]:
    """This is the worker for a source that is already quantized."""
    edges.set_types(model := file.load("model.tflite"), input_type, output_type)
    data = finish(model)
    changes = {"inputs": input_type, "outputs": output_type}
    return data | {"rewrites": [f"made the {side} {dtype}" for side, dtype in changes.items() if dtype]}


def finish(model: Any) -> dict[str, Any]:
    """Writes `result.tflite`, and describes it."""
    file.raise_versions(model)
    file.save(model, "result.tflite")
    with failing_as("LiteRT refuses the quantized model"):
        Runtime("result.tflite")
    return reader.view("result.tflite").describe()
