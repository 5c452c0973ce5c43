"""What every driver that makes a TFLite model does with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from toolchains.action import Action, Result, Worker
from toolchains.driver import Job, Model, Operators, Tensor
from toolchains.envs.pins import Environment
from toolchains.options import ShapeOptions
from toolchains.steps.inference import inference

_LIBRARIES = ("ai_edge_litert.interpreter", "ai_edge_litert.schema_py_generated", "numpy.random")
ENVIRONMENT = Environment(
    "litert", Path(__file__).with_name("pins.txt"), megabytes=130, preload=_LIBRARIES, memory_mb=700
)


class TfliteOptions(ShapeOptions):
    """The options of an export to TFLite."""

    outputs: list[str] = Field([], description="Tensors at which to cut the graph, and end it.")


def axes_of(tensors: Sequence[Tensor]) -> list[Any]:
    return [tensor["axes"] for tensor in tensors]


def _with_axes(tensors: Sequence[Mapping[str, Any]], before: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Tensors keep the `axes` that they had before, unless they come with their own."""
    earlier = axes_of(before) or [None] * len(tensors)
    return tuple({"axes": axes, **tensor} for tensor, axes in zip(tensors, earlier, strict=True))


def model_from(result: Result, before: Model) -> Model:
    """Gives the model of an action that wrote `result.tflite`, and reported `Graph.describe()` and its `rewrites`."""
    file, data = result.outputs["result.tflite"], result.data
    inputs, outputs = _with_axes(data["inputs"], before.inputs), _with_axes(data["outputs"], before.outputs)
    axes = {"input_axes": axes_of(inputs), "output_axes": axes_of(outputs)}
    running = partial(inference, ENVIRONMENT, Worker(f"{__name__}.worker", "infer"), {"model.tflite": file}, **axes)
    return Model(
        file,
        ".tflite",
        opaque=False,
        precision=data["precision"],
        inputs=inputs,
        outputs=outputs,
        operators=Operators(data["operators"], tuple(data["ops"])),
        infer=running() if data.get("runs", True) else None,
        infer_by_reference=running(reference=True),
        rewrites=(*before.rewrites, *data["rewrites"]),
    )


def cut(job: Job, model: Model, outputs: Sequence[str]) -> Model:
    """Ends an exported model at those tensors. With none, it stays as it is."""
    if not outputs:
        return model
    worker, inputs = Worker("toolchains.formats.tflite.layers", "cut"), {"model.tflite": model.file}
    result = job.run(Action("cut", ENVIRONMENT, worker, inputs, ("result.tflite",), {"outputs": list(outputs)}))
    return model_from(result, replace(model, inputs=(), outputs=()))
