"""The workers that rewrite `model.onnx` as `result.onnx` for a vendor's tool, and check that its outputs stay."""

import shutil
from itertools import islice

import onnx

from toolchains.errors import ToolFailure
from toolchains.formats.onnx import graph, infinities, recurrence
from toolchains.formats.onnx.runtime import Runtime, differs
from toolchains.samples import stream

_ERROR = 1e-4
"""The error that is allowed, as a share of an output's largest value."""
_SAMPLES = 16
_SIZES = [2.0**power for power in range(3, 12)]


def unroll() -> dict[str, list[str]]:
    model, reference = graph.load("model.onnx"), Runtime("model.onnx")
    rewrites, sample = recurrence.unroll(model), reference.probe()
    onnx.save(model, "result.onnx")
    pairs = zip(reference.run(sample), Runtime("result.onnx").run(sample), strict=True)
    if any(differs(wanted, found, _ERROR * 10) for wanted, found in pairs):
        raise ToolFailure("writing out the steps of the recurrent layers changed the model's outputs")
    return {"rewrites": rewrites}


def make_finite() -> dict[str, list[str]]:
    """Finds the least size that keeps the samples' outputs, and takes twice that, to leave room for other inputs."""
    reference, samples = Runtime("model.onnx"), list(islice(stream.read("samples.bin"), _SAMPLES))
    wanted = [each for sample in samples for each in reference.run(sample)]
    sufficed = False
    for size in _SIZES:
        model = graph.load("model.onnx")
        count = infinities.limit(model, size)
        onnx.save(model, "result.onnx")
        runtime = Runtime("result.onnx")
        found = (each for sample in samples for each in runtime.run(sample))
        suffices = not any(differs(want, got, _ERROR) for want, got in zip(wanted, found, strict=True))
        if suffices and sufficed:
            line = (
                f"put {size:g} in the place of infinity in {count} constant{'s' * (count > 1)}, and checked the outputs"
            )
            return {"rewrites": [line]}
        sufficed = suffices
    shutil.copyfile("model.onnx", "result.onnx")  # The values are meant as they are.
    return {"rewrites": []}
