"""Measures `model.tflite` against `float.tflite`, for the escalation."""

from functools import partial
from typing import Any

from toolchains import parallel
from toolchains.formats.tflite import macs, reader
from toolchains.formats.tflite.runner import Axes, failing_as
from toolchains.formats.tflite.runtime import Runtime
from toolchains.steps.escalation import assessing

_WORK, _FEWEST_SAMPLES = 4e10, 16
"""A large model is measured on fewer samples, within this many multiply-accumulates."""


def assess(input_axes: Axes, output_axes: Axes, **reading: Any) -> dict[str, Any]:
    work = sum(map(macs.count, reader.view("float.tflite").nodes))
    most = min(assessing.SAMPLES, max(_FEWEST_SAMPLES, int(_WORK / (work or 1))))
    with failing_as("LiteRT cannot run the model"):
        runtimes = list(map(Runtime, ("float.tflite", "model.tflite")))
        threads = parallel.threads_for(runtimes[0].memory())
        runs = [partial(each.run_on_any_thread, input_axes=input_axes, output_axes=output_axes) for each in runtimes]
        return assessing.assess(runs, **reading, most=most, threads=threads)
