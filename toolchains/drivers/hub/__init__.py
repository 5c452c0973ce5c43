"""Exports a timm or Transformers checkpoint to ONNX, with the preprocessing that it was trained with."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from toolchains.action import Action, Folder, Input, Packed, Worker
from toolchains.driver import Driver, Job, Model, Sampler
from toolchains.formats.kinds import HUB_FOLDER
from toolchains.options import AnyCase
from toolchains.samples.select import SOUND_SUFFIXES
from toolchains.steps import onnx, torch
from toolchains.steps.onnx_export import OnnxOptions

_EMBEDDINGS = "embeddings.npz"


class HubOptions(OnnxOptions):
    part: Annotated[Literal["encoder", "decoder"], AnyCase] | None = Field(
        None, description="Of a model that has both, the one to export."
    )
    max_tokens: int | None = Field(None, gt=1, description="The length of a Whisper decoder's cache.")


def describe(job: Job, source: Model) -> Mapping[str, Any]:
    worker = Worker(f"{__name__}.worker", "describe")
    return job.run(Action("read", torch.ENVIRONMENT, worker, {"checkpoint": source.file})).data


def export(job: Job, source: Model, options: HubOptions) -> Model:
    checkpoint = {"checkpoint": source.file}
    worker = Worker(f"{__name__}.worker", "export")
    outputs = ("model.onnx", *[_EMBEDDINGS] * (options.part == "decoder"))
    settings = options.model_dump(include={"shapes", "opset", "part", "max_tokens"})
    result = job.run(Action("to-onnx", torch.ENVIRONMENT, worker, checkpoint, outputs, settings))

    def listen(job: Job, sounds: Folder) -> Input:
        worker, made = Worker(f"{__name__}.whisper", "listen"), ("samples.tar",)
        inputs, shape = {**checkpoint, "sounds": sounds}, options.model_dump(include={"part", "max_tokens"})
        action = Action("listen", torch.ENVIRONMENT, worker, inputs, made, shape, "export", private=made)
        return Packed.of(job.run(action).outputs["samples.tar"])

    model = torch.edited(job, result, options)
    if not result.data.get("listens"):
        return model
    return replace(
        model,
        sampler=Sampler(SOUND_SUFFIXES, listen),
        # They are no pictures, and the encoder's outputs must fit the decoder's inputs as they are.
        fixed_inputs={each["name"]: None for each in model.inputs},
        extras={name: result.outputs[name] for name in outputs[1:]},
    )


DRIVER = Driver(
    HubOptions,
    (torch.ENVIRONMENT, onnx.ENVIRONMENT),
    {"export": export},
    suffixes=(HUB_FOLDER,),
    writes=".onnx",
    exports_only_float=True,
    describe=describe,
)
