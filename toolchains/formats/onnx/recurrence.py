"""Writes out the steps of GRU, LSTM and RNN layers as products and gates, which every NPU has."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from toolchains.formats.onnx import graph

_ACTIVATIONS = {"GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"], "RNN": ["Tanh"]}
_UNDERSTOOD = {"activations", "direction", "hidden_size", "linear_before_reset"}
_OLDEST_OPSET = 10

Operand = str | NDArray[Any]


def unroll(model: onnx.ModelProto) -> list[str]:
    """Edits the model, and returns a line for the manifest if it has.

    A layer stays as it is if its weights or lengths are computed, or if it has peepholes or clips its gates.
    """
    main, nodes, count = model.graph, list[onnx.NodeProto](), 0
    if graph.opset(model) < _OLDEST_OPSET or not any(node.op_type in _ACTIVATIONS for node in main.node):
        return []
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    tensors = (each for each in (*inferred.input, *inferred.value_info) if each.type.HasField("tensor_type"))
    shapes = {each.name: graph.describe(each)["shape"] for each in tensors}
    stored = {each.name: each for each in main.initializer}
    for node in main.node:
        if node.op_type in _ACTIVATIONS and _is_plain(node, shapes.get(node.input[0]), stored):
            layer = _Layer(node, shapes[node.input[0]], stored)
            nodes += layer.nodes
            main.initializer.extend(layer.constants)
            count += 1
        else:
            nodes.append(node)
    read = {name for node in (*nodes, *graph.nodes(model)) if node.op_type not in _ACTIVATIONS for name in node.input}
    read |= {name for node in nodes for name in node.input} | {each.name for each in main.output}
    weights = [each for each in main.initializer if each.name in read]
    main.CopyFrom(helper.make_graph(nodes, main.name, graph.real_inputs(model), main.output, weights))
    return [f"wrote out the steps of {count} recurrent layer{'s' * (count > 1)}"] * bool(count)


def _is_plain(node: onnx.NodeProto, shape: Sequence[int | None] | None, stored: Mapping[str, Any]) -> bool:
    _, weights, recurrent, bias, lengths, _, _, peepholes = [*node.input, *[""] * 5][:8]
    if not shape or None in shape or peepholes or not {weights, recurrent, bias, lengths} <= {*stored, ""}:
        return False
    stated = {each.name: each for each in node.attribute if each.type != each.INT or each.i}
    named = set(stated["activations"].strings) if "activations" in stated else set()
    whole = not lengths or bool((numpy_helper.to_array(stored[lengths]) == shape[0]).all())
    return whole and stated.keys() <= _UNDERSTOOD and named <= {b"Relu", b"Sigmoid", b"Tanh"}


class _Layer:
    def __init__(self, node: onnx.NodeProto, shape: Sequence[int], stored: Mapping[str, Any]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._node, self._name = node, next(filter(None, node.output))
        self._stated = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self._steps, self._batch, depth = shape
        x, *parameters, _, first_state, first_cell = [*node.input, *[""] * 4][:7]
        weights, recurrent = (numpy_helper.to_array(stored[name]) for name in parameters[:2])
        ways, width, self._size = recurrent.shape
        bias = numpy_helper.to_array(stored[parameters[2]]) if parameters[2] else np.zeros((ways, 2 * width))
        rows, results = self._reshape(x, -1, depth), []
        for way in range(ways):
            firsts = [self._row(name, way, ways) if name else None for name in (first_state, first_cell)]
            biases = np.split(bias[way].astype(weights.dtype), 2)
            results.append(self._one_way(way, rows, weights[way], recurrent[way], biases, *firsts))
        sequences, *lasts = zip(*results, strict=True)
        if node.output[0]:
            stacks = [self._reshape(self._join(each, 0), self._steps, 1, -1, self._size) for each in sequences]
            self.nodes.append(helper.make_node("Identity", [self._join(stacks, 1)], node.output[:1]))
        for name, values in zip(node.output[1:], lasts, strict=False):
            if name:
                joined = self._reshape(self._join(values, 0), ways, -1, self._size)
                self.nodes.append(helper.make_node("Identity", [joined], [name]))

    def _one_way(
        self,
        way: int,
        rows: str,
        weights: NDArray[Any],
        recurrent: NDArray[Any],
        biases: Sequence[NDArray[Any]],
        state: str | None,
        cell: str | None,
    ) -> tuple[list[str], str, str]:
        """Gives the state after each step, the last state, and the last cell. A state of None is all zeros."""
        kind, op = self._node.op_type, self._op
        usual = _ACTIVATIONS[kind]
        named = [each.decode() for each in self._stated.get("activations", ())][way * len(usual) :] or usual
        count, resets_after = len(weights) // self._size, self._stated.get("linear_before_reset")
        outer, inner = (np.split(each, count) for each in biases)
        late_bias = self._constant(inner[-1]) if resets_after else ""
        if resets_after:
            inner[-1] = np.zeros_like(inner[-1])
        # Each gate has a product of its own, and so a scale of its own once it is quantized.
        fed = [
            op("Add", op("MatMul", rows, part.T), first + second)
            for part, first, second in zip(np.split(weights, count), outer, inner, strict=True)
        ]
        matrices = [self._constant(part.T) for part in np.split(recurrent, count)]

        def gate(index: int, step: int, source: str | None) -> str:
            given = self._row(fed[index], step, self._steps)
            return op("Add", given, op("MatMul", source, matrices[index])) if source else given

        backwards = way or self._stated.get("direction") == b"reverse"
        states = {}
        for step in range(self._steps)[:: -1 if backwards else 1]:
            if kind == "RNN":
                state = op(named[0], gate(0, step, state))
            elif kind == "LSTM":
                takes, gives = (op(named[0], gate(index, step, state)) for index in (0, 1))
                taken = op("Mul", takes, op(named[1], gate(3, step, state)))
                cell = op("Add", op("Mul", op(named[0], gate(2, step, state)), cell), taken) if cell else taken
                state = op("Mul", gives, op(named[2], cell))
            else:
                keeps, resets = (op(named[0], gate(index, step, state)) for index in (0, 1))
                if resets_after:
                    past = op("Add", op("MatMul", state, matrices[2]), late_bias) if state else late_bias
                    new = op(named[1], op("Add", gate(2, step, None), op("Mul", resets, past)))
                else:
                    new = op(named[1], gate(2, step, state and op("Mul", resets, state)))
                fresh = op("Mul", op("Sub", np.ones((), weights.dtype), keeps), new)
                state = op("Add", fresh, op("Mul", keeps, state)) if state else fresh
            states[step] = state
        return [states[step] for step in sorted(states)], str(state), str(cell)

    def _row(self, tensor: str, index: int, count: int) -> str:
        """Gives one of `count` equal parts, as [batch, size]."""
        rows, ends = self._reshape(tensor, -1, self._size), np.array([[index], [index + 1]], np.int64) * self._batch
        return self._op("Slice", rows, *ends) if count > 1 else rows

    def _reshape(self, tensor: str, *shape: int) -> str:
        return self._op("Reshape", tensor, np.array(shape, np.int64))

    def _join(self, tensors: Sequence[str], axis: int) -> str:
        return self._op("Concat", *tensors, axis=axis) if len(tensors) > 1 else tensors[0]

    def _constant(self, values: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(values, f"{self._name}/constant_{len(self.constants)}"))
        return self.constants[-1].name

    def _op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        self.nodes.append(helper.make_node(kind, names, [f"{self._name}/{kind}_{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])
