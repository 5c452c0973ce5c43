"""Exports a Keras file or a SavedModel to float TFLite, with TensorFlow's own converter."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from toolchains.action import Action, Folder, Input, Worker
from toolchains.driver import Driver, Job, Model, Original
from toolchains.envs.pins import Environment
from toolchains.errors import Mistake
from toolchains.steps import litert
from toolchains.steps.inference import inference

ENVIRONMENT = Environment("tensorflow", Path(__file__).with_name("pins.txt"), megabytes=1400)
_WORKER = f"{__name__}.worker"


class TensorFlowOptions(litert.TfliteOptions):
    signature: str = Field("serving_default", description="The signature of a SavedModel to export.")


def _staged(job: Job, source: Model) -> dict[str, Input]:
    if isinstance(source.file, Folder) and not {"saved_model.pb", "saved_model.pbtxt"} & dict(source.file.files).keys():
        raise Mistake(
            f"{job.variant.source} is a folder with no saved_model.pb, so it is not a SavedModel.\n"
            "Fix: point [source] path at the folder that holds saved_model.pb, or at a model file"
        )
    return {"source.model": source.file}


def describe(job: Job, source: Model) -> Mapping[str, Any]:
    staged, settings = _staged(job, source), {"signature": TensorFlowOptions().signature}
    return job.run(Action("read", ENVIRONMENT, Worker(_WORKER, "describe"), staged, options=settings)).data


def export(job: Job, source: Model, options: TensorFlowOptions) -> Model:
    staged, settings = _staged(job, source), {"signature": options.signature, "shapes": options.shapes}
    result = job.run(Action("export", ENVIRONMENT, Worker(_WORKER, "export"), staged, ("result.tflite",), settings))
    if options.outputs:  # The source has other outputs, so the exported model is the reference.
        return litert.cut(job, litert.model_from(result, source), options.outputs)
    # The reference is the source itself, so that validation covers the converter too.
    reference = inference(ENVIRONMENT, Worker(_WORKER, "infer"), staged, signature=options.signature)
    return replace(litert.model_from(result, source), original=Original(infer=reference))


DRIVER = Driver(
    TensorFlowOptions,
    (ENVIRONMENT, litert.ENVIRONMENT),
    {"export": export},
    suffixes=(".h5", ".hdf5", ".keras", "/"),
    writes=".tflite",
    describe=describe,
)
