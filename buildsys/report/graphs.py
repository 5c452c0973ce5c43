"""The graphs of the models in a variant's folder. Reading them here costs a build nothing."""

import mmap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from buildsys.inspection.compiled import compiled_by
from buildsys.manifest.document import Manifest
from cache.digest import digest_file
from toolchains.formats.tflite import reader
from toolchains.formats.tflite.flatbuffer import Damaged

_SHAPING_VALUES = 1024
"""A larger constant decides no shape."""


class Node(NamedTuple):
    op: str
    name: str
    results: tuple[str, ...]
    """The names of its outputs."""
    shape: tuple[int | str, ...]
    dtype: str
    sources: tuple[int, ...]
    """The places in `Graph.nodes` of those that it reads."""
    number: int | None = None
    """Its place in the file. An input or an output has none."""
    constant: bool = False
    """It reads nothing that depends on an input."""


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]
    """The inputs, then the operators in the order in which they run, then the outputs."""


class Graphs:
    """Each is read once, however many variants have its bytes."""

    def __init__(self) -> None:
        self._read: dict[str, Graph | None] = {}

    def placed(self, folder: Path, manifest: Manifest) -> tuple[str, Graph] | None:
        """The last form of the model whose operators can still be seen, and its file's name."""
        candidates = [(path, manifest["digest"]) for path in folder.glob("*") if path.name == manifest["artifact"]]
        candidates += _made_by("quantize", folder.glob("quantized.*"), manifest)
        if manifest["built_from"]:  # only a digest tells that an export is still this variant's
            candidates += (each for each in _made_by("export", folder.parent.glob("exported*"), manifest) if each[1])
        return next(((path.name, graph) for path, digest in candidates if (graph := self._of(path, digest))), None)

    def quantized(self, folder: Path, manifest: Manifest) -> Graph | None:
        return self._of(*_made_by("quantize", iter([folder / "quantized.tflite"]), manifest)[0])

    def _of(self, path: Path, wanted: str | None) -> Graph | None:
        if wanted in self._read:
            return self._read[wanted]
        if read := {".tflite": _tflite, ".onnx": _onnx}.get(path.suffix):
            with suppress(OSError):
                digest = digest_file(path)
                if wanted in (None, digest):
                    self._read[digest] = self._read.get(digest) or read(path)
                    return self._read[digest]
        return None


def _made_by(stage: str, paths: Iterator[Path], manifest: Manifest) -> list[tuple[Path, str | None]]:
    digest = manifest["built_from"]["stages"].get(stage, {}).get("result") if manifest["built_from"] else None
    return [(path, digest) for path in sorted(paths)]


class _Wiring:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.makers: dict[Any, int] = {}
        """By tensor."""

    def add(self, node: Node, reads: Any = (), writes: Any = ()) -> None:
        sources = tuple(dict.fromkeys(self.makers[each] for each in reads if each in self.makers))
        constant = node.number is not None and all(self.nodes[each].constant for each in sources)
        self.makers |= dict.fromkeys(writes, len(self.nodes))
        self.nodes.append(node._replace(sources=sources, constant=constant))


def _tflite(path: Path) -> Graph | None:
    try:
        with path.open("rb") as file:  # mapped, since the weights are never looked at
            model = reader.read(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    except (Damaged, ValueError):
        return None
    if compiled_by(".tflite", model):
        return None
    wiring = _Wiring()
    for each in model.inputs:
        wiring.add(Node("input", each.name, (), each.shape, each.dtype, ()), writes=[each])
    for node in model.nodes:
        first, written = node.output, [each for each in node.outputs if not each.absent]
        results = tuple(each.name for each in written)
        wiring.add(Node(node.op, first.name, results, first.shape, first.dtype, (), node.index), node.inputs, written)
    for each in model.outputs:
        wiring.add(Node("output", each.name, (), each.shape, each.dtype, ()), [each])
    return Graph(tuple(wiring.nodes))


def _onnx(path: Path) -> Graph | None:
    import onnx  # only for the targets that are built from it

    from toolchains.formats.onnx import casts, graph

    try:
        model = onnx.load(path, load_external_data=False)
    except Exception:  # protobuf's errors share no base with onnx's
        return None
    if not model.graph.node or compiled_by(".onnx", model):
        return None
    for weights in model.graph.initializer:
        if len(weights.raw_data) > _SHAPING_VALUES:
            weights.ClearField("raw_data")
    with suppress(Exception):  # the picture does without shapes
        model = onnx.shape_inference.infer_shapes(model)
    main, wiring = model.graph, _Wiring()
    values: Mapping[str, Any] = {each.name: each for each in (*main.value_info, *main.input, *main.output)}

    def node_of(op: str, name: str, results: tuple[str, ...], index: int | None = None) -> Node:
        value = values.get(results[0]) if results else None
        shape = tuple(each.dim_value or "?" for each in value.type.tensor_type.shape.dim) if value else ()
        return Node(op, name, results, shape, "", (), index)

    for each in graph.real_inputs(model):
        wiring.add(node_of("input", each.name, (each.name,)), writes=[each.name])
    for index, node in enumerate(main.node):
        written = tuple(filter(None, node.output))
        if node.op_type not in casts.CASTS:
            wiring.add(node_of(node.op_type, node.name or "".join(written[:1]), written, index), node.input, written)
        elif node.input and node.input[0] in wiring.makers:  # a cast counts with the operator that it serves
            wiring.makers |= dict.fromkeys(written, wiring.makers[node.input[0]])
    for each in main.output:
        wiring.add(node_of("output", each.name, (each.name,)), [each.name])
    return Graph(tuple(wiring.nodes))
