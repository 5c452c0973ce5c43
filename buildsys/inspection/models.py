"""Opens a TFLite or ONNX file, and describes it."""

import mmap
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildsys.inspection.compiled import compiled_by
from toolchains.errors import Mistake, brief
from toolchains.formats.tflite import kernels, macs, reader
from toolchains.formats.tflite.flatbuffer import Damaged
from toolchains.formats.tflite.graph import Graph, unquantized
from toolchains.kinds import what_it_is
from toolchains.placement import loading

_PLACEHOLDERS = "some of its sizes are open, so the stored ones, and the MACs counted from them, may be too small"


@dataclass(frozen=True)
class Opened:
    name: str
    facts: dict[str, Any]
    graph: Graph | None
    """Of a TFLite file."""


def open_model(name: str) -> Opened:
    """Its first bytes tell its format, whatever its name says."""
    path = Path(name)
    if not path.is_file():
        fault = "is a folder" if path.is_dir() else "is not a regular file" if path.exists() else "does not exist"
        raise Mistake(f"{name} {fault}.\nFix: name a .tflite or .onnx file")
    with path.open("rb") as file:
        head = file.read(64)
        facts = {"file": name, "size": path.stat().st_size}
        if head[4:8] == reader.MARK:
            try:
                graph = reader.read(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
            except Damaged as damage:
                raise reader.unreadable(name, damage) from None
            return Opened(name, {**facts, "format": "tflite", **_of_tflite(graph)}, graph)
    kind = what_it_is(head)
    if head.startswith(b"\x08") or (path.suffix.lower() == ".onnx" and not kind):
        return Opened(name, {**facts, "format": "onnx", **_of_onnx(name)}, None)
    fault = f"starts like {kind}" if kind else "lacks the marks of both" if head else "is empty"
    fix = "git lfs pull" if "LFS" in fault else "name a .tflite or .onnx file, or export or download it again"
    raise Mistake(f"{name} is not a TFLite or ONNX model: it {fault}.\nFix: {fix}")


def _of_tflite(graph: Graph) -> dict[str, Any]:
    counts = Counter((node.op, node.version) for node in (*graph.nodes, *graph.inner))
    described, made = graph.describe(), compiled_by(".tflite", graph)
    custom = sorted({node.op for node in (*graph.nodes, *graph.inner) if node.custom} - set(kernels.CUSTOM))
    oldest = loading.oldest_runtime(graph)
    hazards = loading.objections(graph, oldest or kernels.RELEASES[-1])
    in_float = Counter(unquantized(graph)) if described["precision"] in ("int8", "uint8", "int16x8", "int16") else {}
    return {
        **{key: described[key] for key in ("precision", "inputs", "outputs")},
        "operators": [{"op": op, "version": version, "count": count} for (op, version), count in counts.most_common()],
        "macs": None if made else sum(map(macs.count, graph.nodes)),
        "oldest_runtime": oldest,
        "custom_ops": custom,
        "compiled": made,
        "warnings": [
            *[_PLACEHOLDERS] * any(-1 in tensor.signature[1:] for tensor in graph.tensors),
            *dict.fromkeys(f"{each.reason}\nFix: {each.fix}" for each in hazards),
            *(
                f"{count} {op} still {'computes' if count == 1 else 'compute'} in float"
                for op, count in in_float.items()
            ),
        ],
    }


def _of_onnx(name: str) -> dict[str, Any]:
    from toolchains.formats.onnx import graph, summary  # with onnx, which a TFLite file should not wait for

    model = graph.load(name)
    try:
        facts = summary.summarize(model)
        found = compiled_by(".onnx", model)
        missing = [each for each in graph.external_files(model) if not (Path(name).parent / each).is_file()]
        if not all(isinstance(each["name"], str) for each in facts["inputs"] + facts["outputs"]):
            raise ValueError("a name is not UTF-8")
        if not all(isinstance(each["op"], str) for each in facts["operators"]):
            raise ValueError("an operator's name is not UTF-8")
    except (LookupError, TypeError, ValueError) as error:
        raise Mistake(f"{name} is damaged: {brief(error)}.\nFix: export or download it again") from None
    warnings = [
        f"its weights are in {each}, which is missing\nFix: copy that file along with the model" for each in missing
    ]
    facts |= {"macs": None, "custom_ops": [], "compiled": None, "warnings": warnings}
    if not found:
        return facts
    return facts | {"compiled": found, "precision": None, "oldest_runtime": None}
