"""Runs a TFLite model on every sample."""

from toolchains.formats.tflite.runner import Axes, failing_as
from toolchains.formats.tflite.runtime import Runtime
from toolchains.samples import parallel, stream


def infer(input_axes: Axes, output_axes: Axes, reference: bool = False) -> dict[str, list[str]]:
    def run(sample: list[stream.Array]) -> list[stream.Array]:
        with runtime.borrowed() as own:
            return own.run(sample, input_axes, output_axes)

    with failing_as("LiteRT cannot run the model"):
        runtime = Runtime("model.tflite", reference=reference)
        results = parallel.in_order(run, stream.read("samples.bin"), parallel.threads_for(runtime.memory()))
        stream.write("outputs.bin", results, [{"name": str(index)} for index in range(len(output_axes))])
    if runtime.delegate_refused:
        return {"warnings": ["LiteRT's XNNPACK delegate refuses this model: load it without default delegates"]}
    return {}
