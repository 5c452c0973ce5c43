"""Describes a TFLite source, repairs it, and reads from its metadata how to prepare its pictures."""

import math
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from toolchains.errors import Mistake, brief
from toolchains.formats.tflite import compiled, file, reader, repair
from toolchains.formats.tflite.flatbuffer import Damaged, root
from toolchains.formats.tflite.graph import Graph, Tensor
from toolchains.formats.tflite.runtime import Runtime, details_after_a_run, open_with
from toolchains.samples.metadata import of_ultralytics
from toolchains.shapes import fix_shapes

_SOURCE, _RESULT = "source.tflite", "result.tflite"
Compilers = Mapping[str, Sequence[str]]
"""For each custom operator that a compiler writes, it has the `compiler` and `version_in` of its vendor.toml."""
# The slots of tflite-support's metadata_schema.fbs.
_SUBGRAPHS, _INPUTS, _PROCESS_UNITS, _OPTIONS_TYPE, _OPTIONS, _MEAN, _STD = 3, 2, 4, 0, 1, 0, 1
_NORMALIZATION = 1
_OF_ULTRALYTICS = ("metadata.json", "temp_meta.txt")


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
    return graph.describe() | {"inputs": inputs, "preprocess": _preprocess(graph)}


def export(shapes: Mapping[str, Sequence[int]], compilers: Compilers) -> dict[str, object]:
    model, graph = _open(compilers)
    fixed = fix_shapes({tensor.name: _declared(tensor) for tensor in graph.inputs}, shapes, fix_batch=True)
    if rewrites := repair.quantized_dimensions(model):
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
    data = reader.view(_RESULT).describe() | {"rewrites": rewrites, "preprocess": _preprocess(graph)}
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


def _preprocess(graph: Graph) -> dict[str, object]:
    """Gives the keys of `[preprocess]` that the metadata states, unless no input takes real values."""
    if not any(each.scale or each.dtype.startswith("float") for each in graph.inputs):
        return {}
    return _of_attachment() or _of_normalization(graph)


def _of_attachment() -> dict[str, object]:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(_SOURCE) as attached:
        for name in set(_OF_ULTRALYTICS).intersection(attached.namelist()):
            with attached.open(name) as file:
                stated = dict(re.findall(rb"""["'](author|task)["']: ["'](\w+)""", file.read(10_000)))
            if stated.get(b"author") == b"Ultralytics":
                return of_ultralytics(stated.get(b"task", b"").decode())
    return {}


def _of_normalization(graph: Graph) -> dict[str, object]:
    """One `[preprocess]` serves all inputs, so those that state a scaling must agree."""
    stated = set()
    with suppress(Damaged, LookupError):
        for tensor in root(graph.metadata["TFLITE_METADATA"]).tables(_SUBGRAPHS)[0].tables(_INPUTS):
            for unit in tensor.tables(_PROCESS_UNITS):
                if unit.number(_OPTIONS_TYPE, "B") == _NORMALIZATION and (options := unit.table(_OPTIONS)):
                    stated.add((options.numbers(_MEAN, "f"), options.numbers(_STD, "f")))
    mean, std = stated.pop() if len(stated) == 1 else ((), ())
    if not (mean and std and all(std) and math.isfinite(sum(mean + std))):
        return {}
    return {key: [float(f"{each:.7g}") for each in values] for key, values in (("mean", mean), ("std", std))}
