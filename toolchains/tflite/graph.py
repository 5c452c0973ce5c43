"""A read-only view of a model's main graph.

It works with any generated copy of the schema, so a tool's environment can use the one it already has.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")
CASTS = ("QUANTIZE", "DEQUANTIZE")


class Schema(NamedTuple):
    """The generated classes of these names."""

    Model: Any
    BuiltinOperator: Any
    TensorType: Any


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    """The shape, with -1 for each open dimension."""
    dtype: str
    scale: float | None
    zero_point: int | None
    constant: bool

    def describe(self) -> dict[str, Any]:
        quantization = {"scale": self.scale, "zero_point": self.zero_point}
        return {"name": self.name, "shape": list(self.shape), "dtype": self.dtype, **quantization}


@dataclass(frozen=True)
class Node:
    op: str
    """A builtin operator's name, or a custom one's code."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    def describe(self) -> dict[str, Any]:
        return {
            "inputs": [tensor.describe() for tensor in self.inputs],
            "outputs": [tensor.describe() for tensor in self.outputs],
            "precision": precision(self),
            "operators": len(self.nodes),
        }


def enum_names(enum: Any) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


def _vector(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def read(data: bytes | bytearray, schema: Schema) -> Graph:
    model = schema.Model.GetRootAsModel(data, 0)
    builtins, types = enum_names(schema.BuiltinOperator), enum_names(schema.TensorType)
    ops = []
    for code in _vector(model, "OperatorCodes"):
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        name = builtins.get(number, f"operator {number}")
        ops.append((code.CustomCode() or b"").decode(errors="replace") if name == "CUSTOM" else name)

    main = model.Subgraphs(0)
    operators = _vector(main, "Operators")
    inputs = _vector(main, "Inputs")
    computed = {*inputs, *(index for operator in operators for index in _vector(operator, "Outputs"))}
    tensors = [
        _tensor(table, types, constant=index not in computed) for index, table in enumerate(_vector(main, "Tensors"))
    ]

    def pick(table: Any, field: str) -> tuple[Tensor, ...]:
        return tuple(tensors[index] for index in _vector(table, field) if index >= 0)

    nodes = tuple(Node(ops[each.OpcodeIndex()], pick(each, "Inputs"), pick(each, "Outputs")) for each in operators)
    return Graph(nodes, pick(main, "Inputs"), pick(main, "Outputs"))


def _tensor(table: Any, types: dict[int, str], constant: bool) -> Tensor:
    shape, dtype = tuple(_vector(table, "Shape")), types.get(table.Type(), "unknown").lower()
    scale = zero_point = None
    parameters = table.Quantization()
    if "int" in dtype and parameters and parameters.ScaleLength() and parameters.Scale(0):
        scale = parameters.Scale(0)
        zero_point = parameters.ZeroPoint(0) if parameters.ZeroPointLength() else 0
    name = (table.Name() or b"").decode(errors="replace")
    return Tensor(name, shape, tuple(_vector(table, "ShapeSignature")) or shape, dtype, scale, zero_point, constant)


def precision(graph: Graph) -> str:
    """By the types in which most of the work is done, whatever the file's name or its edges say."""
    working = [node for node in graph.nodes if node.op not in CASTS and node.outputs]
    judged = [node for node in working if node.op in WEIGHTED] or working
    results = [node.outputs[0] for node in judged]
    kinds = Counter(each.dtype for each in results if each.scale or each.dtype.startswith("float"))
    kind = kinds.most_common(1)[0][0] if kinds else "float32"
    constants = [tensor for node in graph.nodes for tensor in node.inputs if tensor.constant]
    if kind == "int16":
        weights = {node.inputs[1].dtype for node in judged if node.op in WEIGHTED and node.inputs[1].constant}
        return "int16" if weights == {"int16"} else "int16x8"
    if kind in ("int8", "uint8"):
        edges = {tensor.dtype for tensor in (*graph.inputs, *graph.outputs) if tensor.scale} or {kind}
        return "uint8" if edges == {"uint8"} else "int8"
    if any(tensor.scale and tensor.dtype in ("int8", "uint8") for tensor in constants):
        return "dynamic-int8"
    return "fp16" if any(tensor.dtype == "float16" for tensor in constants) else "fp32"


def unquantized(graph: Graph) -> list[str]:
    """The operators that compute on floats."""
    return [
        node.op
        for node in graph.nodes
        if node.op not in CASTS and any(each.dtype == "float32" and not each.constant for each in node.inputs)
    ]
