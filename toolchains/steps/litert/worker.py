"""Runs a TFLite model on every sample."""

from functools import partial

from toolchains import parallel
from toolchains.formats.tflite.runner import Axes, failing_as
from toolchains.formats.tflite.runtime import Runtime
from toolchains.samples import stream


def infer(input_axes: Axes, output_axes: Axes, reference: bool = False) -> dict[str, list[str]]:
    with failing_as("LiteRT cannot run the model"):
        runtime = Runtime("model.tflite", reference=reference)
        run = partial(runtime.run_on_any_thread, input_axes=input_axes, output_axes=output_axes)
        results = parallel.in_order(run, stream.read("samples.bin"), parallel.threads_for(runtime.memory()))
        stream.write("outputs.bin", results, [{"name": str(index)} for index in range(len(output_axes))])
    if runtime.delegate_refused:
        return {"warnings": ["LiteRT's XNNPACK delegate refuses this model: load it without default delegates"]}
    return {}
