"""Loads a PyTorch module from a file or from a user's function, and exports it to ONNX."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from toolchains import user_code
from toolchains.errors import Mistake, brief
from toolchains.shapes import fix_shapes, shapes_line
from toolchains.steps.torch import exporting

Declared = dict[str, tuple[list[int | None], torch.dtype]]


def _from_file(kind: str) -> tuple[Any, Declared]:
    """Only a `.pt2` file knows its inputs."""
    try:
        with open("source.model", "rb") as file:
            if kind != ".pt2":
                return torch.jit.load(file, map_location="cpu").eval(), {}
            program = torch.export.load(file)
    except Exception as error:
        raise Mistake(
            f"source.model is not a {'.pt2' if kind == '.pt2' else 'TorchScript'} file that PyTorch "
            f"{torch.__version__} reads: {brief(error, 200)}\n"
            "Fix: save it again; or, for weights alone, use python in [source]"
        ) from None
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    tensors = {name: values[name] for name in program.graph_signature.user_inputs}
    return program.module(), {
        name: ([size if isinstance(size, int) else None for size in each.shape], each.dtype)
        for name, each in tensors.items()
    }


def _from_function(function: str, arguments: Mapping[str, object]) -> tuple[Any, Declared]:
    made = user_code.load(function)(**arguments)
    model, examples = made if isinstance(made, tuple) and len(made) == 2 else (made, ())
    if not isinstance(model, torch.nn.Module):
        raise Mistake(f"{function} returns {type(model).__name__}.\nFix: have it return a torch.nn.Module")
    if not isinstance(examples, Mapping):
        examples = [examples] if isinstance(examples, torch.Tensor) else examples
        names = [*_parameters(model), *(f"input_{index}" for index in range(len(examples)))]
        examples = dict(zip(names, examples, strict=False))
    return model.cpu().eval(), {name: (list(each.shape), each.dtype) for name, each in examples.items()}


def _parameters(model: Any, required: bool = False) -> list[str]:
    if isinstance(model, torch.jit.ScriptModule):
        return [each.name for each in model.forward.schema.arguments[1:] if not (required and each.has_default_value())]
    plain = (each for each in inspect.signature(model.forward).parameters.values() if "VAR_" not in each.kind.name)
    return [each.name for each in plain if not required or each.default is each.empty]


def describe(kind: str) -> dict[str, object]:
    model, declared = _from_file(kind)
    shapes = {name: shape for name, (shape, _) in declared.items()}
    shapes = shapes or {name: [None] * 4 for name in _parameters(model, required=True)}
    inputs = [{"name": name, "shape": shape, "dtype": "float32", "scale": None} for name, shape in shapes.items()]
    return {"inputs": inputs}


def _inputs(model: Any, declared: Declared, shapes: Mapping[str, Sequence[int]], types: Mapping[str, str]) -> Any:
    if declared:
        shapes = fix_shapes({name: shape for name, (shape, _) in declared.items()}, shapes, fix_batch=True)
    elif not shapes:
        line = shapes_line({name: [1, 3, None, None] for name in _parameters(model, required=True) or ["input"]})
        raise Mistake(f"PyTorch does not record the model's inputs.\nFix: {line} in [export], with your sizes for N")
    own = {name: dtype for name, (_, dtype) in declared.items()} | {name: getattr(torch, types[name]) for name in types}
    order = _parameters(model) if shapes.keys() <= set(_parameters(model)) else list(shapes)
    return {name: exporting.probe(shapes[name], own.get(name, torch.float32)) for name in order if name in shapes}


def export(
    kind: str,
    function: str | None,
    shapes: Sequence[tuple[str, Sequence[int]]],
    types: Mapping[str, str],
    arguments: Mapping[str, object],
    opset: int | None,
) -> None:
    exporting.set_up()
    if function:
        with user_code.running(function, "source"):
            model, declared = _from_function(function, arguments)
    else:
        model, declared = _from_file(kind)
    inputs = _inputs(model, declared, dict(shapes), types)
    by_keyword = bool(function) and inputs.keys() <= set(_parameters(model))
    exporting.export(model, inputs, opset, by_keyword)
