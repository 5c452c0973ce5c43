"""Finds where to cut a graph so that no shape in it depends on the values that flow through it."""

from typing import TypedDict

import onnx
from onnx import TensorProto

from toolchains.formats.onnx import graph, heads

_OPERATORS = ("NonMaxSuppression", "NonZero", "Unique", "Compress")
"""The size of their results depends on the values of their inputs. The one that says most to a user comes first."""
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_REAL = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


class Cut(TypedDict):
    op: str
    """The operator whose result has no fixed shape."""
    outputs: list[str]
    """The last tensors of fixed shape before it. This is empty if it works on the model's own inputs."""


def find_cut(model: onnx.ModelProto) -> Cut | None:
    """Gives None for a model that needs no cut."""
    if not graph.operators(model).intersection(_OPERATORS):
        return None
    own = {value.name for value in graph.real_inputs(model)}
    sources: dict[str, list[str]] = {name: [] for name in own}  # Only tensors that depend on the inputs' values.
    behind: set[str] = set()
    found: set[str] = set()
    edge: list[str] = []
    for node in model.graph.node:
        inner = _with_bodies(node)
        read = [name for each in inner for name in each.input]
        varying = [name for name in read if name in sources]
        kinds = {each.op_type for each in inner}.intersection(_OPERATORS)
        if behind.intersection(read) or (kinds and varying):
            found |= kinds
            behind.update(filter(None, node.output))
            edge += varying
        elif varying and node.op_type not in ("Shape", "Size"):
            sources |= dict.fromkeys(filter(None, node.output), varying)
    if not found:
        return None
    edge += [value.name for value in model.graph.output if value.name in sources]
    ends = [name for name in _real_values(model, _before_joins(model, edge, sources), sources) if name not in own]
    return {"op": min(found, key=_OPERATORS.index), "outputs": _independent(model, ends, sources)}


def _with_bodies(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    return [each for body in graph.graphs(onnx.GraphProto(node=[node])) for each in body.node]


def _before_joins(model: onnx.ModelProto, names: list[str], sources: dict[str, list[str]]) -> list[str]:
    """What is taken from a tensor that joins boxes with scores has lost its precision there, so the cut goes before."""
    writers, parts = heads.writers_of(model), dict[str, list[str]]()
    for name, read in sources.items():
        if not (node := writers.get(name)) or node.op_type in _LAYERS:
            continue
        if any(each in parts for each in read) or (
            node.op_type == "Concat" and len(heads.holds_scores(writers, name)) > 1
        ):
            parts[name] = list(dict.fromkeys(part for each in read for part in parts.get(each, [each])))
    return [part for name in names for part in parts.get(name, [name])]


def _real_values(model: onnx.ModelProto, names: list[str], sources: dict[str, list[str]]) -> list[str]:
    """Goes back from masks and indices to the real numbers that they were made from, which can be quantized."""
    main = onnx.shape_inference.infer_shapes(model).graph
    real = {each.name for each in (*main.value_info, *main.output) if each.type.tensor_type.elem_type in _REAL}
    seen: dict[str, None] = {}
    waiting = names[::-1]
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen[name] = None
            waiting += [] if name in real else sources[name][::-1]
    return [name for name in seen if name in real]


def _independent(model: onnx.ModelProto, names: list[str], sources: dict[str, list[str]]) -> list[str]:
    """Leaves out what follows from the others with no layer between, such as the best of each box's scores."""
    costly = {name for node in model.graph.node if node.op_type in _LAYERS for name in node.output}
    outputs, known, derived = {value.name for value in model.graph.output}, set(names), set()
    for name, read in sources.items():
        if read and name not in costly and known.issuperset(read):
            known.add(name)
            derived.add(name)
    return [name for name in names if name in outputs or name not in derived]
