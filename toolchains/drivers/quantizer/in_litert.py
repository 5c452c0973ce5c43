"""The steps that need only LiteRT: finding the float tensors' ranges, and casting a quantized model's edges."""

import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from toolchains import parallel
from toolchains.dataflow import saturation
from toolchains.dataflow.saturation import OutputSpans
from toolchains.formats.tflite import dataflow, edges, file, reader
from toolchains.formats.tflite.runner import Array, Axes, failing_as
from toolchains.formats.tflite.runtime import Runtime
from toolchains.samples import ranges, stream

_FLOORS, _SEEN = Path("floors.json"), Path("seen.json")


def calibrate(
    input_axes: Axes, percentile: float | None, least_error: bool = False, output_spans: OutputSpans | None = None
) -> dict[str, int]:
    """With `output_spans`, the ranges leave out what saturates."""
    spans, fitted = {}, []
    if least_error or output_spans is not None:
        graph = reader.view("model.tflite")
        flow, places = dataflow.describe(graph)[0], {tensor: index for index, tensor in enumerate(graph.tensors)}
        fitted = [places[tensor] for tensor in flow.inner()] if least_error else []
        if output_spans is not None:
            found = saturation.spans(flow, output_spans)
            floors = json.loads(_FLOORS.read_text()) if _FLOORS.exists() else {}
            spans = {places[tensor]: span for tensor, span in found.items()}
            spans |= {index: (floors[each.name], math.inf) for each, index in places.items() if each.name in floors}
    with failing_as("LiteRT cannot run the float model"):
        runtime = Runtime("model.tflite", keep_tensors=True)
        count = parallel.threads_for(runtime.memory())
        found = ranges.find(
            [partial(_activations, runtime, input_axes, share, count) for share in range(count)],
            {tensor["index"]: tensor["name"] for tensor in runtime.inputs},
            [tensor["index"] for tensor in runtime.interpreter.get_output_details()],
            percentile,
            spans,
            fitted,
            {int(index): each for index, each in json.loads(_SEEN.read_text()).items()} if _SEEN.exists() else None,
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
                yield index, runtime.tensor(index)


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
