"""Exports a Keras file or a SavedModel to float TFLite, with TensorFlow's own converter."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from toolchains.action import Action, Folder, Input, Product, Worker
from toolchains.driver import Driver, Job, Model
from toolchains.envs.pins import Environment
from toolchains.errors import Mistake
from toolchains.options import ShapeOptions
from toolchains.steps import litert

ENVIRONMENT = Environment("tensorflow", Path(__file__).with_name("pins.txt"))
_NEEDS = (
    f"{__name__}.sources",
    "toolchains.samples.stream",
    "toolchains.shapes",
    *litert.modules("edges", "file", "graph", "repair"),
)


class TensorFlowOptions(ShapeOptions):
    signature: str = Field("serving_default", description="The signature of a SavedModel to export.")


def _action(function: str, name: str, inputs: Mapping[str, Input], *outputs: str, **options: Any) -> Action:
    return Action(name, ENVIRONMENT, Worker(f"{__name__}.worker", function, _NEEDS), inputs, outputs, options)


def _staged(job: Job, source: Model) -> dict[str, Input]:
    if isinstance(source.file, Folder) and not {"saved_model.pb", "saved_model.pbtxt"} & dict(source.file.files).keys():
        raise Mistake(
            f"{job.variant.source} is a folder with no saved_model.pb, so it is not a SavedModel.\n"
            "Fix: point [source] path at the folder that holds saved_model.pb, or at a model file"
        )
    return {"source.model": source.file}


def describe(job: Job, source: Model) -> Mapping[str, Any]:
    return job.run(_action("describe", "read", _staged(job, source), signature=TensorFlowOptions().signature)).data


def export(job: Job, source: Model, options: TensorFlowOptions) -> Model:
    staged = _staged(job, source)
    result = job.run(
        _action("export", "export", staged, "result.tflite", signature=options.signature, shapes=options.shapes)
    )

    # The reference is the source itself, so that validation covers the converter too.
    def infer(job: Job, name: str, samples: Product) -> Product:
        inputs = {**staged, "samples.bin": samples}
        action = _action("infer", name, inputs, "outputs.bin", signature=options.signature)
        return job.run(action).outputs["outputs.bin"]

    return replace(litert.model_from(result, source), reference=infer)


DRIVER = Driver(
    TensorFlowOptions,
    (ENVIRONMENT,),
    {"export": export},
    suffixes=(".h5", ".hdf5", ".keras", "/"),
    describe=describe,
)
