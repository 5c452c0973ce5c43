"""One input for a built model, and what the host makes of it."""

from dataclasses import dataclass, replace
from typing import Any

from toolchains.action import Action, Input, Product, Worker
from toolchains.driver import Job, Model, Tensor
from toolchains.samples.layout import image_layout
from toolchains.steps import samples

_WORKER = Worker(f"{__name__}.worker", "pick")
_MADE = ("samples.bin", "picture.png")


class NoExample(Exception):
    """Says why."""


@dataclass(frozen=True)
class Example:
    given: Product
    """The input, and then copies that differ from it by a rounding."""
    results: Product
    picture: Product
    """Empty unless it is one."""
    real: bool
    inputs: list[dict[str, Any]]
    """The source's, each with its `layout` if it takes a picture, and with whether the example has `pixels` for it."""
    source: Model
    built: Model


def _unmoved(tensor: Tensor, axes: Any) -> list[int]:
    return [size for _, size in sorted(zip(axes or range(len(tensor["shape"])), tensor["shape"], strict=True))]


def _sizes(model: Model) -> list[list[int]]:
    return [[size for size in _unmoved(tensor, tensor["axes"]) if size != 1] for tensor in model.inputs]


def _inputs(job: Job, source: Model) -> list[dict[str, Any]]:
    stated, usual = job.variant.preprocess["layout"], "nchw" if source.suffix == ".onnx" else "nhwc"
    shapes = (_unmoved(tensor, source.fixed_inputs.get(tensor["name"])) for tensor in source.inputs)
    return [
        {key: tensor[key] for key in ("name", "dtype", "scale", "zero_point")}
        | {"shape": shape, "layout": image_layout(shape, stated, usual)}
        for tensor, shape in zip(source.inputs, shapes, strict=True)
    ]


def make(job: Job, synthetic: bool) -> Example:
    """For a validated variant. Without samples, the input is synthetic in any case."""
    deliverable = job.after("compile")
    built = deliverable if deliverable.infer else job.read(job.after("quantize"))
    if not built.infer:
        raise NoExample("the build's host cannot run this model")
    source = job.read(job.after("export"))
    if _sizes(source) != _sizes(built):
        raise NoExample("a wrapped tool changed the model's inputs, or made them, and did not say how")

    given: dict[str, Input] = {}
    if selection := job.variant.measuring:
        one = samples.action(job, source, replace(selection, limit=1, half=None))
        given["prepared.bin"] = job.run(one).outputs["samples.bin"]
    inputs, real = _inputs(job, source), bool(given) and not synthetic
    preprocess = {key: value for key, value in job.variant.preprocess.items() if key != "layout"}
    options = {"inputs": inputs, "real": real, **preprocess}
    picking = Action("example", samples.ENVIRONMENT, _WORKER, given, _MADE, options, "preprocess", private=_MADE)
    picked = job.run(picking)
    results = built.infer(job, "run-example", samples.run(job, source, picking).outputs["samples.bin"])
    described = [tensor | found for tensor, found in zip(inputs, picked.data["inputs"], strict=True)]
    return Example(
        picked.outputs["samples.bin"], results, picked.outputs["picture.png"], real, described, source, built
    )
