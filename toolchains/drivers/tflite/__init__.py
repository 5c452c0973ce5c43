"""Takes an existing TFLite file as the source. Its bytes are kept unless something needs mending."""

from collections.abc import Mapping
from typing import Any

from toolchains.action import Action, Worker
from toolchains.driver import Driver, Job, Model
from toolchains.options import ShapeOptions
from toolchains.steps import litert, samples


def describe(job: Job, source: Model) -> Mapping[str, Any]:
    worker = Worker(f"{__name__}.worker", "describe")
    return job.run(Action("read", litert.ENVIRONMENT, worker, {"source.tflite": source.file})).data


def export(job: Job, source: Model, options: ShapeOptions) -> Model:
    action = Action(
        "export",
        litert.ENVIRONMENT,
        Worker(f"{__name__}.worker", "export"),
        inputs={"source.tflite": source.file},
        outputs=("result.tflite",),
        options={"shapes": options.shapes},
    )
    result = job.run(action)
    return samples.with_metadata(job, litert.model_from(result, source), result.data["preprocess"])


DRIVER = Driver(ShapeOptions, (litert.ENVIRONMENT,), {"export": export}, suffixes=(".tflite",), describe=describe)
