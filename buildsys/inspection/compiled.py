"""Tells whether a vendor's compiler has made a model its own, and whether that was for a given target."""

import importlib
from collections.abc import Mapping
from typing import Any, Protocol, cast

from toolchains.errors import Mistake, brief
from toolchains.formats import formats
from toolchains.formats.tflite.compiled import compiler_of
from toolchains.targets import Target
from toolchains.vendor import CompiledOp, compiled_ops, vendors

Made = Mapping[str, Any]
"""It has `op`, `compiler`, `npu` and `config` (the NPU's exact model, or None), and whatever a `Reader` adds."""


class Reader(Protocol):
    """The module that `reader` names in a vendor.toml."""

    def describe(self, model: Any) -> Mapping[str, object] | None:
        """Gives what the model says of its compiler and its NPU, or None if it is another vendor's after all."""

    def match(
        self, made: Made, origin: str, target: str, options: Mapping[str, object], runtime: str | None
    ) -> tuple[bool | None, str] | None:
        """Says whether it was compiled for the target that has those `[compiler]` options, and says so in a line.

        `origin` is "compiled by ... for ...", for use in that line. Gives None if the file does not tell.
        """


def _reader(kind: CompiledOp) -> Reader:
    try:
        return cast(Reader, importlib.import_module(kind.reader))
    except Exception as error:
        raise Mistake(f"{kind.reader} cannot be loaded: {brief(error)}.\nFix: reinstall its package") from error


def compiled_by(suffix: str, model: Any) -> Made | None:
    """`model` is what the format of that suffix reads, such as a TFLite `Graph`."""
    kinds, is_tflite = compiled_ops(suffix), suffix == ".tflite"
    if is_tflite:
        ops = [node.op for node in model.nodes if node.custom]
    elif suffix == ".onnx":  # Its outline would infer every shape, which is slow.
        ops = [node.op_type for node in model.graph.node]
    else:
        ops = [each.op for each in formats()[suffix].contents.outline(model)] if kinds else []
    for kind in (kind for op in dict.fromkeys(ops) for kind in kinds if kind.op == op):
        if (more := _reader(kind).describe(model) if kind.reader else {}) is not None:
            compiler = compiler_of(model, kind.compiler, kind.version_in) if is_tflite else kind.compiler
            return {"op": kind.op, "compiler": compiler, "npu": kind.npu, "config": None, **more}
    return None


def kind_of(made: Made) -> CompiledOp:
    kinds = (kind for vendor in vendors() for kind in vendor.compiled)
    return next(kind for kind in kinds if (kind.op, kind.npu) == (made["op"], made["npu"]))


def origin_of(made: Made) -> str:
    return f"by {made['compiler']} for {made['config'] or 'the ' + made['npu']}"


def match(made: Made, name: str, target: Target) -> tuple[bool | None, str]:
    """Says whether it was compiled for that target, or None if that is not known, and gives a line that says so."""
    origin, kind = f"compiled {origin_of(made)}", kind_of(made)
    if kind.op != target.compiled_op:
        return False, f"not for this target: {origin}"
    found = _reader(kind).match(made, origin, name, target.compiler, target.board().runtime) if kind.reader else None
    return found or (None, f"{origin}; which model of that NPU, the file does not say")
