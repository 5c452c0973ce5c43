"""Checks that `model.tflite` and `model.onnx` give the same outputs."""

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
from toolchains.precisions import INTEGER
from toolchains.samples import stream

_TOLERANCE = 0.02
_TOLERANCE_WITH_SCALES = 0.25
"""Two runtimes round differently, and each layer of a quantized model makes more of that."""
_SAMPLES = 4
_UNSTABLE = {"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK"}
"""With these, a rounding error can pick other elements, so a difference proves nothing."""


def check(input_axes: Axes, output_axes: Axes, final: bool, into: str, title: str) -> dict[str, Any]:
    """Uses the first of `samples.bin` if that is given, and else noise. A difference fails only the `final` check."""
    session, model, real = OnnxRuntime("model.onnx"), graph.load("model.onnx"), Path("samples.bin").exists()
    samples = list(islice(stream.read("samples.bin"), _SAMPLES)) if real else [session.probe()]
    with failing_as(f"LiteRT cannot run the {'converted model' if into == '.tflite' else 'source'}"):
        runtime = Runtime("model.tflite")
        results = [runtime.run(sample, input_axes, output_axes) for sample in samples], list(map(session.run, samples))
    errors = relative_errors(*reversed(results) if into == ".tflite" else results)
    scaled = graph.precision(model) in INTEGER
    tried = "the first samples" if real else "random inputs"
    wrong = [
        f'the conversion to {title} changed the output "{output.name}": '
        + ("it has another size" if math.isinf(error) else f"on {tried} it is {error:.0%} off the source")
        for output, error in zip(model.graph.output, errors, strict=True)
        if error > (_TOLERANCE_WITH_SCALES if scaled else _TOLERANCE)
    ]
    if wrong and final and (real or not scaled) and not graph.operators(model) & _UNSTABLE:
        raise ToolFailure(wrong[0])
    return {"agrees": not wrong, "warnings": wrong * final}
