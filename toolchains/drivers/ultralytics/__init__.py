"""Exports an Ultralytics checkpoint to ONNX, with Ultralytics' own exporter."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from toolchains.action import Action, Worker
from toolchains.driver import Driver, Job, Model, Variant
from toolchains.envs.pins import Environment
from toolchains.errors import Mistake
from toolchains.options import Many, one_or_more
from toolchains.steps import onnx, torch
from toolchains.steps.onnx_export import OnnxOptions

ENVIRONMENT = Environment("ultralytics", Path(__file__).with_name("pins.txt"), megabytes=1600)
_WORKER = Worker(f"{__name__}.worker", "export")

Sizes = Annotated[Many[Annotated[int, Field(gt=0)]], Field(max_length=2), one_or_more({"type": "integer"})]


class UltralyticsOptions(OnnxOptions):
    imgsz: Sizes | None = Field(None, description="One size, or height and width. By default, that of its training.")
    batch: int = Field(1, gt=0, description="The number of pictures in one run.")
    simplify: bool = Field(True, description="Fold constants with onnxslim.")
    dynamic: bool = Field(False, description="Only false: an NPU needs fixed shapes.")
    nms: bool = Field(False, description="Only false: suppression is left to the application.")


def check(stage: str, variant: Variant, options: UltralyticsOptions) -> Iterator[tuple[str, str]]:
    if options.dynamic:
        yield "dynamic", "an NPU needs fixed shapes.\nFix: remove dynamic, and set imgsz"
    if options.nms:
        fix = "remove nms, and do it on the board"
        yield "nms", f"NMS has shapes that change as it runs, which no NPU takes.\nFix: {fix}"
    if options.shapes:
        yield "shapes", "an Ultralytics model takes its shape from imgsz and batch.\nFix: use those in place of shapes"


def describe(job: Job, source: Model) -> Mapping[str, Any]:
    worker = replace(_WORKER, function="describe")
    return job.run(Action("read", ENVIRONMENT, worker, {"source.pt": source.file})).data


def export(job: Job, source: Model, options: UltralyticsOptions) -> Model:
    if source.suffix in (".torchscript", ".pt2"):
        raise Mistake(f'the source is a {source.suffix} file, not a checkpoint.\nFix: set driver = "torch" in [export]')
    settings = options.model_dump(include={"imgsz", "batch", "simplify", "opset"})
    action = Action("to-onnx", ENVIRONMENT, _WORKER, {"source.pt": source.file}, ("model.onnx",), settings)
    return torch.edited(job, job.run(action), options)


DRIVER = Driver(
    UltralyticsOptions,
    (ENVIRONMENT, onnx.ENVIRONMENT),
    {"export": export},
    check,
    suffixes=(".pt",),
    writes=".onnx",
    exports_only_float=True,
    describe=describe,
)
