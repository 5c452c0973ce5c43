"""Takes the QuantizeLinear and DequantizeLinear nodes out of a model, and notes their scales.

A conversion would keep them, with every layer between them in float.
"""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from toolchains.errors import Mistake
from toolchains.formats.onnx import graph
from toolchains.formats.onnx.casts import CASTS

Array = NDArray[Any]

_MOVES = ("Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_NEVER_NEGATIVE = ("Abs", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Softmax", "Sqrt")
_KEEP_SIGN = (*_MOVES, "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Pad", "ReduceMean", "Resize")
_AGAIN = "Fix: export it in the QDQ format, or start from the float model and give it [calibration] files"


class Scale(NamedTuple):
    """The zero point is that of the signed type, so uint8 and int8 with the same steps are equal."""

    step: float
    zero_point: int
    bits: int

    @property
    def range(self) -> tuple[float, float]:
        most = 2 ** (self.bits - 1) - 1
        # TFLite's 16 bits are symmetric, and so have no use for the least integer.
        least = -most if self.bits == 16 and not self.zero_point else -most - 1
        return (least - self.zero_point) * self.step, (most - self.zero_point) * self.step


class Constant(NamedTuple):
    counts: Array
    """Each value in steps from zero."""
    steps: Array
    """The size of a step, in a shape that broadcasts to `counts`."""
    scale: Scale | None
    """The scale, if a single one holds for the whole tensor."""


@dataclass
class Scales:
    tensors: dict[str, Scale] = field(default_factory=dict)
    """The scales of inputs and computed tensors, in the order in which they are computed."""
    constants: list[Constant] = field(default_factory=list)


def name_before_casts(name: str) -> str:
    """Gives a tensor's name in the float model, from the one that ONNX Runtime's quantizer made of it."""
    return re.sub(r"_(?:Q|Deq)uantizeLinear_(?:In|Out)put", "", name)


def strip(model: onnx.ModelProto) -> Scales:
    """Turns the model into a float one, and gives its scales. Its constants must have been folded."""
    stripper = _Stripper(model)
    nodes = [each for node in model.graph.node for each in stripper.in_place_of(node)]
    main = model.graph
    read = {name for node in nodes for name in node.input} | {value.name for value in main.output}
    read |= {name for inner in list(graph.graphs(main))[1:] for node in inner.node for name in node.input}
    stored = [numpy_helper.from_array(values, name) for name, values in stripper.stored.items() if name in read]
    bare = helper.make_graph(nodes, main.name, main.input, main.output, stored)
    for value in (*bare.input, *bare.output):
        if value.name in stripper.integers:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    main.CopyFrom(bare)
    left = (op for op in graph.operators(model) if op in CASTS or op.startswith("QLinear") or op.endswith("Integer"))
    if op := min(left, default=None):
        where = " inside a loop or a branch" * (op in CASTS)
        raise Mistake(f"the ONNX model has {op}{where}, from which no TFLite model can be made.\n{_AGAIN}")
    return stripper.scales


class _Stripper:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.scales = Scales()
        self.stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.integers: dict[str, tuple[Scale, int]] = {}
        """The tensors that held integers, each with its scale and the integer that stood for zero."""
        self._input_types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
        self._never_negative: set[str] = set()
        self._moved_inputs = set(self._input_types)

    def in_place_of(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            self.stored[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            return []
        given = node.input[0] if node.input else ""
        if given in self.stored and (node.op_type in CASTS or given in self.integers):
            self._fold(node)
            return []
        if node.op_type == "QuantizeLinear":
            return [self._quantize(node)]
        if node.op_type == "DequantizeLinear":
            if given not in self.integers:
                self._integer_input(node)
            node = helper.make_node("Identity", [given], node.output)
        elif any(name in self.integers for name in node.input):
            node = self._on_integers(node)
        if node.op_type in _MOVES and given in self._moved_inputs:
            self._moved_inputs.update(node.output)
        if self._is_never_negative(node):
            self._never_negative.update(node.output)
        return [node]

    def _is_never_negative(self, node: onnx.NodeProto) -> bool:
        if node.op_type == "Clip" and len(node.input) > 1 and node.input[1] in self.stored:
            return bool(self.stored[node.input[1]] >= 0)
        if node.op_type in ("Add", "Concat", "Mul", *_KEEP_SIGN):
            return self._never_negative.issuperset(node.input[:1] if node.op_type in _KEEP_SIGN else node.input)
        return node.op_type in _NEVER_NEGATIVE

    def _parameters(self, node: onnx.NodeProto, dtype: Any) -> tuple[Array, Array]:
        """Gives a cast's steps and zero points. The zero points have the type of the integers."""
        if not all(name in self.stored for name in node.input[1:] if name):
            raise Mistake(f'the scale of "{node.input[0]}" is computed as the model runs.\n{_AGAIN}')
        steps = self.stored[node.input[1]].astype(np.float32)
        if stated := _attribute(node, "output_dtype", 0) * (node.op_type == "QuantizeLinear"):
            dtype = helper.tensor_dtype_to_np_dtype(stated)
        zero_points = self.stored.get([*node.input, ""][2], np.zeros(steps.shape, dtype))
        if "int" not in zero_points.dtype.name:
            raise Mistake(f'"{node.input[0]}" is quantized to {zero_points.dtype.name}, which TFLite lacks.\n{_AGAIN}')
        if not (np.isfinite(steps).all() and (steps > 0).all()):
            raise Mistake(
                f'"{node.input[0]}" has a scale that is not a positive number.\n'
                "Fix: run the model on samples before you export it, so that its observers have seen values"
            )
        return steps, zero_points

    def _scale(self, node: onnx.NodeProto, dtype: Any) -> tuple[Scale, int]:
        steps, zero_points = self._parameters(node, dtype)
        if np.unique(steps).size > 1 or np.unique(zero_points.astype(np.int64)).size > 1:
            raise Mistake(
                f'"{node.input[0]}" has a scale for each channel, which TFLite allows only for weights.\n'
                "Fix: quantize activations per tensor"
            )
        return _one_scale(steps, zero_points), int(zero_points.flat[0])

    def _quantize(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """Quantizers drop a ReLU or ReLU6 whose work the scale's limits do. The float model needs it back."""
        given, result = node.input[0], node.output[0]
        scale, _ = self.integers[result] = self._scale(node, np.uint8)
        self.scales.tensors[result] = scale
        low, high = scale.range
        if low == 0 or given in self._never_negative:
            self._never_negative.add(result)
        if low or given in self._never_negative or given in self._moved_inputs:
            return helper.make_node("Identity", [given], [result])
        if abs(high - 6) < scale.step / 2:
            return self._clip(given, result, 0, 6)
        return helper.make_node("Relu", [given], [result])

    def _clip(self, given: str, result: str, low: float, high: float) -> onnx.NodeProto:
        self.stored |= {f"{result}/low": np.array(low, np.float32), f"{result}/high": np.array(high, np.float32)}
        return helper.make_node("Clip", [given, f"{result}/low", f"{result}/high"], [result])

    def _integer_input(self, node: onnx.NodeProto) -> None:
        name = node.input[0]
        if name not in self._input_types:
            raise Mistake(f'the ONNX model computes "{name}" in integers, and not between casts.\n{_AGAIN}')
        self.integers[name] = self._scale(node, helper.tensor_dtype_to_np_dtype(self._input_types[name]))
        self.scales.tensors[name] = self.integers[name][0]

    def _on_integers(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """PyTorch puts a Cast or a Clip between the two casts, and ONNX Runtime operators that only move values."""
        given, result = node.input[0], node.output[0]
        limits = [self.stored.get(name) for name in node.input[1:]]
        if node.op_type == "Cast" and _attribute(node, "to", 0) != TensorProto.FLOAT:
            node = helper.make_node("Identity", [given], [result])
        elif node.op_type == "Clip" and len(limits) == 2 and all(each is not None for each in limits):
            scale, zero = self.integers[given]
            low, high = ((int(np.asarray(each).item()) - zero) * scale.step for each in limits)
            node = self._clip(given, result, low, high)
            self.scales.tensors[result] = scale
        elif node.op_type not in _MOVES or given not in self.integers:
            raise Mistake(f'the ONNX model computes {node.op_type} "{result}" on quantized integers.\n{_AGAIN}')
        self.integers |= dict.fromkeys(node.output, self.integers[given])
        return node

    def _fold(self, node: onnx.NodeProto) -> None:
        values, result = self.stored[node.input[0]], node.output[0]
        if node.op_type not in CASTS:
            if node.op_type not in ("Cast", "Clip", "Identity"):
                raise Mistake(f'the ONNX model computes {node.op_type} "{result}" on quantized weights.\n{_AGAIN}')
            low, high, *_ = (self.stored.get(name) for name in [*node.input[1:], "", ""])
            self.stored[result] = np.clip(values, low, high) if node.op_type == "Clip" else values
            self.integers[result] = self.integers[node.input[0]]
            return
        quantizing = node.op_type == "QuantizeLinear"
        steps, zero_points = self._parameters(node, np.uint8 if quantizing else values.dtype)
        scale = _one_scale(steps, zero_points)
        whole = steps.size == 1
        dtype = zero_points.dtype
        steps, offsets = (_spread(each, node, values.shape) for each in (steps, zero_points.astype(np.int64)))
        if quantizing:
            least = 0 if dtype.name.startswith("u") else -(2 ** (scale.bits - 1))
            integers = np.clip(np.rint(values / steps) + offsets, least, least + 2**scale.bits - 1)
            self.stored[result], self.integers[result] = integers.astype(np.int64).astype(dtype), (scale, 0)
            return
        counts = (values.astype(np.int64) - offsets).astype(np.float32)
        self.stored[result] = np.asarray(counts * steps, np.float32)
        if scale.bits < 32:  # A bias's scale follows from its layer's.
            self.scales.constants.append(Constant(counts, steps, scale if whole else None))


def _attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((each.i for each in node.attribute if each.name == name), default)


def _one_scale(steps: Array, zero_points: Array) -> Scale:
    kind, _, bits = zero_points.dtype.name.partition("int")
    return Scale(float(steps.flat[0]), int(zero_points.flat[0]) - (2 ** (int(bits) - 1) if kind else 0), int(bits))


def _spread(parameters: Array, node: onnx.NodeProto, shape: tuple[int, ...]) -> Array:
    """Gives the parameters in a shape that broadcasts to the tensor's."""
    if parameters.size == 1:
        return parameters.reshape(())
    axis = min(_attribute(node, "axis", 1), len(shape) - 1) % len(shape)
    if block := _attribute(node, "block_size", 0):
        return parameters.repeat(block, axis).take(range(shape[axis]), axis)
    return parameters.reshape([-1 if each == axis else 1 for each in range(len(shape))])
