"""Measures `model.tflite` against `float.tflite`, for the escalation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from toolchains.formats.tflite import macs, reader
from toolchains.formats.tflite.runner import Array, Axes, failing_as
from toolchains.formats.tflite.runtime import Runtime
from toolchains.samples import parallel
from toolchains.steps.escalation import assessing

_WORK, _FEWEST_SAMPLES = 4e10, 16
"""A large model is measured on fewer samples, within this many multiply-accumulates."""


def assess(input_axes: Axes, output_axes: Axes, **reading: Any) -> dict[str, Any]:
    def run(runtime: Runtime, sample: Sequence[Array]) -> list[Array]:
        with runtime.borrowed() as own:
            return own.run(sample, input_axes, output_axes)

    work = sum(map(macs.count, reader.view("float.tflite").nodes))
    most = min(assessing.SAMPLES, max(_FEWEST_SAMPLES, int(_WORK / (work or 1))))
    with failing_as("LiteRT cannot run the model"):
        runtimes = list(map(Runtime, ("float.tflite", "model.tflite")))
        threads = parallel.threads_for(runtimes[0].memory())
        return assessing.assess([partial(run, each) for each in runtimes], **reading, most=most, threads=threads)
