"""Writes an edited `Graph` back into the file that it was read from, keeping all that a `Graph` does not hold."""

import copy
import re
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from toolchains.formats.tflite import edges, file
from toolchains.formats.tflite.graph import ABSENT, Graph, Node, Tensor
from toolchains.formats.tflite.schema import OPTIONS, TYPES


def create(graph: Graph) -> Any:
    """Gives a `ModelT` of a graph that was read from no file."""
    main = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
    empty = schema.ModelT(version=3, operatorCodes=[], subgraphs=[main], buffers=[schema.BufferT()])
    model = _fill(empty, Graph((), (), ()), graph)
    edges.set_edges(model, *edges.edges_of(model))
    return model


def write(data: bytes, read: Graph, edited: Graph) -> Any:
    """Gives a `ModelT` of the `edited` graph. `read` is the graph of `data`."""
    return _fill(file.parse(data), read, edited)


def _fill(model: Any, read: Graph, edited: Graph) -> Any:
    main = model.subgraphs[0]
    places = {ABSENT: -1} | {tensor: index for index, tensor in enumerate(read.tensors)}
    wired = [tensor for node in edited.nodes for tensor in (*node.inputs, *node.outputs)]
    sides = {*edited.inputs, *edited.outputs}
    taken = {tensor.name for tensor in (*sides, *filter(places.__contains__, wired))}
    for tensor in (*edited.inputs, *wired):
        if tensor not in places:
            places[tensor] = len(main.tensors)
            name = tensor.name if tensor in sides or tensor.name not in taken else f"{tensor.name}_{places[tensor]}"
            taken.add(name)
            main.tensors.append(_tensor(model, tensor, name))

    main.operators = [_operator(main.operators, read, node, places) for node in edited.nodes]
    codes: dict[tuple[str, int], int] = {}
    for operator, node in zip(file.every_operator(model), (*edited.nodes, *edited.inner), strict=True):
        if not node.custom:  # Each version gets an entry of its own, so that no node raises another's.
            if (node.op, node.version) not in codes:
                codes[node.op, node.version] = len(model.operatorCodes)
                model.operatorCodes.append(schema.OperatorCodeT(version=node.version))
                file.set_code(model.operatorCodes[-1], node.op)
            operator.opcodeIndex = codes[node.op, node.version]

    inputs, outputs = ([places[tensor] for tensor in side] for side in (edited.inputs, edited.outputs))
    moved = dict([*zip(main.inputs, inputs, strict=False), *zip(main.outputs, outputs, strict=False)])
    main.inputs, main.outputs = inputs, outputs
    for entry in file.signature_entries(model):
        entry.tensorIndex = moved.get(entry.tensorIndex, entry.tensorIndex)
    file.drop_unused_tensors(model)
    return model


def _tensor(model: Any, tensor: Tensor, name: str) -> Any:
    made = schema.TensorT(shape=list(tensor.shape), type=TYPES.index(tensor.dtype), name=name.encode())
    if tensor.scales:
        made.quantization = schema.QuantizationParametersT(
            scale=list(tensor.scales), zeroPoint=list(tensor.zero_points), quantizedDimension=tensor.axis
        )
    if tensor.constant:
        file.set_values(model, made, np.frombuffer(tensor.data, tensor.dtype))
    return made


def _operator(originals: list[Any], read: Graph, node: Node, places: dict[Tensor, int]) -> Any:
    kept = node.index is not None
    operator = copy.copy(originals[node.index]) if node.index is not None else schema.OperatorT()
    operator.inputs, operator.outputs = ([places[tensor] for tensor in side] for side in (node.inputs, node.outputs))
    if node.op in OPTIONS and not (kept and node.options == read.nodes[node.index or 0].options):
        layout = OPTIONS[node.op]
        operator.builtinOptionsType = layout.number
        operator.builtinOptions = copy.copy(operator.builtinOptions) or getattr(schema, f"{layout.name}OptionsT")()
        for field in filter(None, layout.fields):
            attribute = re.sub(r"_(.)", lambda found: found[1].upper(), field.name)
            setattr(operator.builtinOptions, attribute, node.options.get(field.name, field.default))
    return operator


def set_oldest_runtime(model: Any, release: str) -> None:
    """Updates the file's record of the oldest runtime, if it has one."""
    for entry in model.metadata or ():
        if entry.name == b"min_runtime_version":
            model.buffers.append(schema.BufferT(data=np.frombuffer(f"{release}.0".encode().ljust(16, b"\0"), np.uint8)))
            entry.buffer = len(model.buffers) - 1
