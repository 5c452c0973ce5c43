"""Takes an existing TFLite file as the source. Its bytes are kept unless something needs mending."""

from collections.abc import Mapping
from typing import Any

from toolchains.action import Action, Worker
from toolchains.driver import Driver, Job, Model
from toolchains.steps import litert, samples
from toolchains.vendor import compiled_ops


def _compilers() -> dict[str, list[str]]:
    return {each.op: [each.compiler, each.version_in] for each in compiled_ops(".tflite")}


def describe(job: Job, source: Model) -> Mapping[str, Any]:
    worker, inputs = Worker(f"{__name__}.worker", "describe"), {"source.tflite": source.file}
    return job.run(Action("read", litert.ENVIRONMENT, worker, inputs, options={"compilers": _compilers()})).data


def export(job: Job, source: Model, options: litert.TfliteOptions) -> Model:
    worker, inputs = Worker(f"{__name__}.worker", "export"), {"source.tflite": source.file}
    settings = {"shapes": options.shapes, "compilers": _compilers()}
    result = job.run(Action("export", litert.ENVIRONMENT, worker, inputs, ("result.tflite",), settings))
    model = litert.cut(job, litert.model_from(result, source), options.outputs)
    return samples.with_metadata(job, model, {**result.data, "task": None} if options.outputs else result.data)


DRIVER = Driver(
    litert.TfliteOptions, (litert.ENVIRONMENT,), {"export": export}, suffixes=(".tflite",), describe=describe
)
