"""Writes a PyTorch module as ONNX, and checks the file against the module."""

from __future__ import annotations

import os
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import onnxruntime
import torch

from toolchains.errors import Mistake, brief
from toolchains.formats.onnx.runtime import differs
from toolchains.samples.metadata import Metadata

FILE = "model.onnx"
Inputs = Mapping[str, torch.Tensor]
_OPSET = 17
_ERROR = 2e-3
"""The error that is allowed, as a share of an output's largest value."""


class Report(Metadata, total=False):
    """What an exporting worker may tell its driver about the model."""

    listens: bool
    """True if its samples are made from sound files."""
    warnings: list[str]


def set_up() -> None:
    """Call it before importing a library that is built on PyTorch."""
    os.environ |= {"HF_HUB_OFFLINE": "1", "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}
    warnings.simplefilter("ignore", DeprecationWarning)
    torch.manual_seed(0)
    if "+cpu" in torch.__version__ and "+cpu" not in version("torchvision"):
        # The usual torchvision cannot load its operators beside a CPU build, and its import fails without these two.
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou) -> Tensor")


def probe(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> torch.Tensor:
    values = torch.rand(tuple(shape)) if dtype.is_floating_point else torch.randint(0, 2, tuple(shape))
    return values.to(dtype)


def named(result: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Names the tensors in a module's result, however they are nested."""
    if isinstance(result, torch.Tensor):
        yield name or "output", result
    elif isinstance(result, Mapping) or hasattr(result, "_asdict"):
        for key, value in (result if isinstance(result, Mapping) else result._asdict()).items():
            yield from named(value, f"{name}_{key}" if name else str(key))
    elif isinstance(result, list | tuple):
        for index, value in enumerate(result):
            yield from named(value, f"{name or 'output'}_{index}" if len(result) > 1 else name)


class _Flat(torch.nn.Module):
    def __init__(self, model: Any, keywords: Sequence[str]) -> None:
        super().__init__()
        self.model, self.keywords, self.training = model, keywords, False

    def call(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.keywords, inputs, strict=True))) if self.keywords else self.model(*inputs)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(tensor for _, tensor in named(self.call(*inputs)))

    def train(self, mode: bool = True) -> _Flat:
        return self  # A loaded .pt2 refuses to change its mode.


def export(model: Any, inputs: Inputs, opset: int | None, by_keyword: bool = False) -> None:
    """Tries tracing first, which gives the graphs that converters know best, and then `torch.export`."""
    flat, given = _Flat(model, list(inputs) if by_keyword else []), tuple(inputs.values())
    try:
        with torch.no_grad():
            names = [name + "_out" * (name in inputs) for name, _ in named(flat.call(*given))]
    except Exception as error:
        traceback.print_exc()
        takes = " and ".join(f'"{name}" {list(each.shape)}' for name, each in inputs.items())
        cause = brief(Exception(str(error).strip().splitlines()[-1] if str(error).strip() else repr(error)))
        raise Mistake(f"the model does not run on {takes}: {cause}\nFix: check shapes and types in [export]") from None
    if not names:
        raise Mistake("the model returns no tensor.\nFix: have it return one, or a tuple or dict of them")
    faults, scripted = [], isinstance(model, torch.jit.ScriptModule)
    for dynamo in (False,) if scripted else (False, True):
        try:
            with torch.no_grad():
                torch.onnx.export(
                    *(model if scripted else flat, given, FILE),
                    input_names=list(inputs),
                    output_names=names,
                    opset_version=opset or (None if dynamo else _OPSET),
                    dynamo=dynamo,
                    external_data=False,
                )
            fault = difference(flat, inputs)
        except Exception as error:
            traceback.print_exc()
            fault = brief(error.__cause__ or error)
        if not fault:
            return
        faults.append(fault)
    raise Mistake(
        f"PyTorch cannot export the model: {faults[0]}\n"
        "Fix: rewrite that part with plain tensor operations, with no chance and no branch on a value; or set opset"
    )


def difference(model: Any, inputs: Inputs) -> str | None:
    """Says how the exported file differs from the model, if it does.

    It also tries other values than were traced, since a trace keeps only the branch that it took.
    """
    session = onnxruntime.InferenceSession(FILE, providers=["CPUExecutionProvider"])
    others = {
        name: -probe(each.shape, each.dtype) if each.is_floating_point() else each for name, each in inputs.items()
    }
    for sample in (inputs, others):
        with torch.no_grad():
            wanted = [tensor.numpy() for _, tensor in named(model(*(each.clone() for each in sample.values())))]
        found = session.run(None, {each.name: sample[each.name].numpy() for each in session.get_inputs()})
        for output, want, got in zip(session.get_outputs(), wanted, found, strict=True):
            if differs(want, got, _ERROR, floor=1e-6):
                return f'the exported "{output.name}" differs from what PyTorch computes'
    return None
