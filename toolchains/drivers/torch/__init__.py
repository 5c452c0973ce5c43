"""Exports a PyTorch model to ONNX: from a user's function, a TorchScript file or a `.pt2` file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue

from toolchains.action import Action, Worker
from toolchains.driver import Driver, Job, Model, Variant
from toolchains.envs.pins import Environment
from toolchains.options import AnyCase
from toolchains.steps import onnx, torch
from toolchains.steps.onnx_export import OnnxOptions

_WORKER = Worker(f"{__name__}.worker", "export")


class TorchOptions(OnnxOptions):
    types: dict[str, Annotated[Literal["float32", "int32", "int64", "uint8", "bool"], AnyCase]] = Field(
        {}, description="The type of each input in shapes that is not float32."
    )
    arguments: dict[str, JsonValue] = Field({}, description="Keyword arguments for the function.")


def check(stage: str, variant: Variant, options: TorchOptions) -> Iterator[tuple[str, str]]:
    for name in options.types.keys() - options.shapes.keys():
        yield "types", f'types names "{name}", and shapes does not.\nFix: add it to shapes'
    if options.arguments and variant.origin.kind != "python":
        yield "arguments", "arguments are for a function, and the source is a file.\nFix: remove them"


def _environment(variant: Variant) -> Environment:
    return replace(torch.ENVIRONMENT, extra=variant.origin.requirements)


def describe(job: Job, source: Model) -> Mapping[str, Any]:
    worker, settings = replace(_WORKER, function="describe"), {"kind": source.suffix}
    return job.run(Action("read", torch.ENVIRONMENT, worker, {"source.model": source.file}, options=settings)).data


def export(job: Job, source: Model, options: TorchOptions) -> Model:
    function = job.variant.source if job.variant.origin.kind == "python" else None
    settings = {
        "kind": source.suffix,
        "function": function,
        "shapes": [list(pair) for pair in options.shapes.items()],  # Their order counts.
        **options.model_dump(include={"types", "arguments", "opset"}),
    }
    inputs = {"project" if function else "source.model": source.file}
    action = Action("to-onnx", _environment(job.variant), _WORKER, inputs, ("model.onnx",), settings)
    return torch.edited(job, job.run(action), options)


DRIVER = Driver(
    TorchOptions,
    (torch.ENVIRONMENT, onnx.ENVIRONMENT),
    {"export": export},
    check,
    suffixes=(".torchscript", ".pt2", ".py/"),
    writes=".onnx",
    describe=describe,
    needs=lambda variant, options: [_environment(variant), onnx.ENVIRONMENT],
)
