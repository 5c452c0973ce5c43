"""Checks that `model.tflite` gives the outputs of `model.onnx`."""

import math
from itertools import islice
from pathlib import Path
from typing import Any

from toolchains.errors import ToolFailure
from toolchains.formats.onnx import graph
from toolchains.formats.onnx.runtime import Runtime as OnnxRuntime
from toolchains.formats.tflite.runner import Axes, failing_as
from toolchains.formats.tflite.runtime import Runtime
from toolchains.metrics.closeness import relative_errors
from toolchains.samples import stream

_TOLERANCE = 0.02
_SAMPLES = 4
_UNSTABLE = {"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK"}
"""With these, a rounding error can pick other elements, so a difference proves nothing."""


def check(input_axes: Axes, output_axes: Axes, final: bool) -> dict[str, Any]:
    """Uses the first of `samples.bin` if that is given, and else noise. A difference fails only the `final` check."""
    reference, source, real = OnnxRuntime("model.onnx"), graph.load("model.onnx"), Path("samples.bin").exists()
    samples = list(islice(stream.read("samples.bin"), _SAMPLES)) if real else [reference.probe()]
    with failing_as("LiteRT cannot run the converted model"):
        runtime = Runtime("model.tflite")
        found = [runtime.run(sample, input_axes, output_axes) for sample in samples]
    errors = relative_errors(list(map(reference.run, samples)), found)
    tried = "the first samples" if real else "random inputs"
    wrong = [
        f'the conversion to TFLite changed the output "{output.name}": '
        + ("it has another size" if math.isinf(error) else f"on {tried} it is {error:.0%} off the source")
        for output, error in zip(source.graph.output, errors, strict=True)
        if error > _TOLERANCE
    ]
    if wrong and final and not graph.operators(source) & _UNSTABLE:
        raise ToolFailure(wrong[0])
    return {"agrees": not wrong, "warnings": wrong * final}
