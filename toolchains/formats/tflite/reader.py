"""Reads a file's bytes into a `Graph`, and checks every index and size on the way."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from toolchains.errors import Mistake, brief
from toolchains.formats.tflite import schema
from toolchains.formats.tflite.flatbuffer import Damaged, Table, root
from toolchains.formats.tflite.graph import ABSENT, Code, Graph, Node, Tensor

T = TypeVar("T")

MARK = b"TFL3"
_MOST_AXES = 32
_WIDTHS = {"bool": 1, **{f"{kind}{8 * width}": width for kind in ("int", "uint", "float") for width in (1, 2, 4, 8)}}


def view(path: str) -> Graph:
    return read(Path(path).read_bytes())


def read(data: bytes | bytearray | memoryview) -> Graph:
    """Raises Damaged. The tensors' data are views of `data`."""
    if bytes(data[4:8]) != MARK:
        raise Damaged("it lacks the TFL3 mark")
    model = root(memoryview(data))
    if model.number(0, "I") != 3:
        raise Damaged("its schema is not version 3")
    codes = tuple(map(_code, model.tables(1)))
    stored = model.tables(4)
    buffers = [
        each.outside(each.number(1, "Q"), each.number(2, "Q")) if _outside(each) else each.data(0) for each in stored
    ]
    graphs = [_subgraph(each, codes, buffers) for each in model.tables(2)]
    if not graphs or not graphs[0].outputs:
        raise Damaged("it has no outputs")
    _check_order(graphs[0])
    for signature in model.tables(7):
        for entry in (*signature.tables(0), *signature.tables(1)):
            _pick(_pick(graphs, signature.number(4, "I"), "subgraph").tensors, entry.number(1, "I"), "tensor")
    return replace(
        graphs[0],
        inner=tuple(node for graph in graphs[1:] for node in graph.nodes),
        codes=codes,
        metadata={each.text(0): _pick(buffers, each.number(1, "I"), "buffer") for each in model.tables(6)},
        weights_outside=any(map(_outside, stored)),
    )


def unreadable(name: str, error: Exception) -> Mistake:
    return Mistake(f"{name} is truncated, or is not a TFLite model: {brief(error)}.\nFix: export or download it again")


def _pick(items: Sequence[T], index: int, kind: str) -> T:
    if not 0 <= index < len(items):
        raise Damaged(f"it refers to {kind} {index}, and has {len(items)}")
    return items[index]


def _outside(buffer: Table) -> bool:
    return bool(buffer.number(1, "Q") > 1)


def _code(table: Table) -> Code:
    legacy = table.number(0, "b")
    number = max(legacy, table.number(3, "i"))
    name = schema.OPERATORS[number] if 0 <= number < len(schema.OPERATORS) else f"operator {number}"
    custom = name == "CUSTOM"
    return Code(table.text(1) if custom else name, table.number(2, "i", 1), custom, legacy == number)


def _subgraph(table: Table, codes: Sequence[Code], buffers: Sequence[memoryview]) -> Graph:
    inputs, operators = table.numbers(1, "i"), table.tables(3)
    wiring = [
        (_pick(codes, each.number(0, "I"), "code"), each.numbers(1, "i"), each.numbers(2, "i")) for each in operators
    ]
    computed = {*inputs, *(index for _, _, written in wiring for index in written)}
    tensors = [_tensor(each, buffers, index in computed) for index, each in enumerate(table.tables(0))]

    def pick(indices: Sequence[int]) -> tuple[Tensor, ...]:
        return tuple(ABSENT if index == -1 else _pick(tensors, index, "tensor") for index in indices)

    for code, given, written in wiring:
        if code.op == "DEQUANTIZE" and len(given) == len(written) == 1 and written[0] >= 0:
            source, result = pick((*given, *written))
            tensors[written[0]] = replace(result, widened=source.constant and source.dtype == "float16")
    nodes = tuple(
        Node(code.op, pick(given), pick(written), _options(code, each), code.version, code.custom, index)
        for index, (each, (code, given, written)) in enumerate(zip(operators, wiring, strict=True))
    )
    return Graph(nodes, pick(inputs), pick(table.numbers(2, "i")), tensors=tuple(tensors))


def _tensor(table: Table, buffers: Sequence[memoryview], computed: bool) -> Tensor:
    name, shape, number = table.text(3), table.numbers(0, "i"), table.number(1, "b")
    dtype = schema.TYPES[number] if 0 <= number < len(schema.TYPES) else f"type {number}"
    signature, sparse = table.numbers(7, "i") or shape, table.table(6) is not None
    data = _pick(buffers, table.number(2, "I"), "buffer") if table.number(2, "I") else memoryview(b"")
    if max(len(shape), len(signature)) > _MOST_AXES or min(shape, default=0) < -1:
        raise Damaged("a tensor's shape is impossible")
    if len(data) and dtype in _WIDTHS and not sparse and len(data) != math.prod(shape) * _WIDTHS[dtype]:
        raise Damaged(f"a {dtype} constant of shape {list(shape)} has {len(data)} bytes")
    scales, zero_points, axis = (), (), 0
    if parameters := table.table(4):
        scales, zero_points, axis = parameters.numbers(2, "f"), parameters.numbers(3, "q"), parameters.number(6, "i")
    if "int" in dtype and not math.isfinite(sum(scales)):
        raise Damaged("a scale is not a number")
    constant = not computed and not table.number(5, "?")
    return Tensor(name, shape, dtype, scales, zero_points, axis, constant, data, signature, sparse)


def _options(code: Code, operator: Table) -> dict[str, int]:
    layout = None if code.custom else schema.OPTIONS.get(code.op)
    if not layout:
        return {}
    table = operator.table(4) if operator.number(3, "B") == layout.number else None
    fields = ((slot, field) for slot, field in enumerate(layout.fields) if field)
    return {
        each.name: table.number(slot, each.format, each.default) if table else each.default for slot, each in fields
    }


def _check_order(graph: Graph) -> None:
    later = {tensor for node in graph.nodes for tensor in node.outputs} - {ABSENT, *graph.inputs}
    for node in graph.nodes:
        if not later.isdisjoint(node.inputs):
            raise Damaged(f"node {node.index} reads a tensor that is computed after it")
        later.difference_update(node.outputs)
