"""Describes a TFLite source, and repairs it."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from toolchains.drivers.tflite import metadata
from toolchains.errors import Mistake, brief
from toolchains.formats.tflite import compiled, custom_operators, file, reader, repair
from toolchains.formats.tflite.graph import Graph, Tensor
from toolchains.formats.tflite.runtime import Runtime, details_after_a_run, open_with
from toolchains.shapes import fix_shapes

_SOURCE, _RESULT = "source.tflite", "result.tflite"
Compilers = Mapping[str, Sequence[str]]
"""For each custom operator that a compiler writes, it has the `compiler` and `version_in` of its vendor.toml."""


def _open(compilers: Compilers) -> tuple[Any, Graph]:
    try:
        graph = reader.view(_SOURCE)  # This comes first, since the generated code believes any length that it reads
        model = file.load(_SOURCE)
    except Exception as error:  # flatbuffers raises whatever a wrong offset leads to
        raise reader.unreadable(_SOURCE, error) from None
    if found := next((compilers[node.op] for node in graph.nodes if node.custom and node.op in compilers), None):
        raise Mistake(
            f"{_SOURCE} is already compiled by {compiled.compiler_of(graph, *found)}, "
            "so it cannot be run, measured or compiled here.\n"
            "Fix: point [source] path at the model that it was compiled from"
        )
    return model, graph


def _declared(tensor: Tensor) -> list[int | None]:
    return [size if size > 0 else None for size in tensor.signature]


def describe(compilers: Compilers) -> dict[str, object]:
    _, graph = _open(compilers)
    inputs = [tensor.describe() | {"shape": _declared(tensor)} for tensor in graph.inputs]
    # The converter stores 1 for an open size, unless the model had a size of its own there.
    stored = {
        tensor.name: list(tensor.shape)
        for tensor in graph.inputs
        if all(size > 1 for size, own in zip(tensor.shape[1:], _declared(tensor)[1:], strict=False) if not own)
    }
    return graph.describe() | {"inputs": inputs, "usual_shapes": stored, **metadata.read(_SOURCE, graph)}


def export(shapes: Mapping[str, Sequence[int]], compilers: Compilers) -> dict[str, object]:
    model, graph = _open(compilers)
    fixed = fix_shapes({tensor.name: _declared(tensor) for tensor in graph.inputs}, shapes, fix_batch=True)
    if rewrites := repair.quantized_dimensions(model) + custom_operators.to_builtin(model):
        file.save(model, _RESULT)
    else:
        shutil.copyfile(_SOURCE, _RESULT)
    if any(list(tensor.shape) != fixed[tensor.name] for tensor in graph.inputs):
        _resize(model, [fixed[tensor.name] for tensor in graph.inputs])
        rewrites.append("resized the inputs")
    elif any(-1 in tensor.signature for tensor in graph.tensors):
        if stored := repair.store_shapes(model, details_after_a_run(_RESULT) or ()):
            file.save(model, _RESULT)
        rewrites += stored

    if rewrites:
        file.keep_attachments(Path(_SOURCE).read_bytes(), _RESULT)
    data = reader.view(_RESULT).describe() | {"rewrites": rewrites, **metadata.read(_SOURCE, graph)}
    try:
        Runtime(_RESULT)
    except (RuntimeError, ValueError) as error:
        if custom := re.search(r"unresolved custom op: ([\w-]+)", str(error)):
            warning = f"this host lacks the custom operator {custom[1]}, so it cannot run the model"
            return data | {"runs": False, "warnings": [warning]}
        raise Mistake(f"LiteRT refuses {_SOURCE}: {brief(error)}\nFix: export or download it again") from None
    return data


def _resize(model: Any, shapes: Sequence[Sequence[int]]) -> None:
    try:
        interpreter = open_with(_RESULT, "BUILTIN_WITHOUT_DEFAULT_DELEGATES", shapes=shapes)
        interpreter.invoke()  # some shapes are known only then
        details = interpreter.get_tensor_details()
    except (RuntimeError, ValueError) as error:
        fix = "check shapes in [export]"
        raise Mistake(f"{_SOURCE} does not run with these shapes: {brief(error)}\nFix: {fix}") from None
    del interpreter  # it maps the file that is about to be rewritten
    repair.store_shapes(model, details)
    repair.close_shapes(model)
    file.save(model, _RESULT)
