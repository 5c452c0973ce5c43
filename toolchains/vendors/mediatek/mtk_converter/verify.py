"""Checks that `mtk_converter` wrote what it was asked for, and finds out whether LiteRT runs it."""

from __future__ import annotations

import multiprocessing
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from toolchains.errors import ToolFailure, brief
from toolchains.formats.tflite import edges, file, graph, reader
from toolchains.formats.tflite.flatbuffer import Damaged
from toolchains.formats.tflite.runtime import Runtime
from toolchains.precisions import satisfies

_CONVERTED, _RESULT = "converted.tflite", "result.tflite"
Edges = Sequence[Mapping[str, Any]]


def verify(inputs: Edges, outputs: Edges, precision: str, input_type: str, output_type: str) -> dict[str, object]:
    try:
        found = reader.view(_CONVERTED)
    except Damaged as error:
        raise ToolFailure(f"mtk_converter wrote a file that is not a TFLite model: {error}") from None
    if not _has_precision(found, precision):
        raise ToolFailure(
            f"mtk_converter was asked for {precision}, but the tensors of its result say {graph.precision(found)}.\n"
            "Fix: choose another precision; the model may have no layer that this one applies to"
        )
    sides = [_in_order(found, found.inputs, inputs, "inputs"), _in_order(found, found.outputs, outputs, "outputs")]
    casts = [
        dtype if any(tensor.scale and tensor.dtype != dtype for tensor in tensors) else None
        for tensors, dtype in ((found.inputs, input_type), (found.outputs, output_type))
    ]
    rewrites = [f"made the {side} {dtype}" for side, dtype in zip(("inputs", "outputs"), casts, strict=True) if dtype]
    model = file.load(_CONVERTED)
    if list(edges.edges_of(model)) != sides:
        rewrites.append("restored the names and order of the inputs and outputs")
    if rewrites:
        edges.set_edges(model, *sides)
        edges.set_types(model, *casts)
        file.save(model, _RESULT)
    else:  # The bytes are kept, since MediaTek's schema may hold more than LiteRT's
        shutil.copyfile(_CONVERTED, _RESULT)

    result = reader.view(_RESULT)
    floats = Counter(graph.unquantized(result) if "int" in precision else ())
    listed = ", ".join(f"{count} {op}" for op, count in floats.items())
    warnings = [f"these operators stay in float: {listed}"] if floats else []
    return result.describe() | {"rewrites": rewrites, "warnings": warnings, "runs": _litert_runs(result)}


def _has_precision(found: graph.Graph, asked: str) -> bool:
    if asked == "int16" and not any(tensor.dtype == "int8" for tensor in found.tensors):
        return graph.precision(found) in ("int16", "int16x8")  # without weights, the two are one
    return satisfies(graph.precision(found), asked)


def _in_order(found: graph.Graph, tensors: Sequence[graph.Tensor], wanted: Edges, side: str) -> list[tuple[str, int]]:
    """Matches tensors by name. One that has none of the wanted names stands for the next name that is left."""
    names = [each["name"] for each in wanted]
    by_name = {tensor.name: tensor for tensor in tensors}
    others = (tensor for tensor in tensors if tensor.name not in names)
    ordered = [by_name.get(name) or next(others, graph.ABSENT) for name in names]
    # A scalar may come back as a vector of one.
    shapes = [
        (tensor.shape or (1,), tuple(each["shape"]) or (1,)) for tensor, each in zip(ordered, wanted, strict=True)
    ]
    if len(tensors) != len(wanted) or graph.ABSENT in ordered or any(got != want for got, want in shapes):
        before = ", ".join(f"{each['name']} {each['shape']}" for each in wanted)
        after = ", ".join(f"{tensor.name} {list(tensor.shape)}" for tensor in tensors)
        raise ToolFailure(f"mtk_converter changed the model's {side} from {before} to {after}")
    return [(name, found.tensors.index(tensor)) for name, tensor in zip(names, ordered, strict=True)]


def _litert_runs(result: graph.Graph) -> bool:
    # LiteRT has no kernels for 16-bit weights, and not all of its kernels check.
    if any(node.custom for node in result.nodes) or graph.precision(result) == "int16":
        return False
    trial = multiprocessing.get_context("fork").Process(target=_run_once)  # some kernels abort
    trial.start()
    trial.join()
    return trial.exitcode == 0


def _run_once() -> None:
    try:
        runtime = Runtime(_RESULT)
        runtime.run(runtime.probe(0), [None] * len(runtime.inputs))
    except (RuntimeError, ValueError) as error:
        raise SystemExit(f"LiteRT cannot run it: {brief(error)}") from None
