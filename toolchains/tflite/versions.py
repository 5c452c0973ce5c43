"""The version of each operator, as TensorFlow's converter would record it.

A runtime refuses a version that it lacks. With a version that is too low, it runs the file and may give
wrong numbers. The rules follow `tensorflow/lite/tools/versioning/op_version.cc`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from toolchains.tflite import file

_INT8_ONLY = """SUM SPLIT_V LOG_SOFTMAX TOPK_V2 ARG_MAX ARG_MIN SELECT RSQRT SQUARED_DIFFERENCE SPACE_TO_DEPTH
DEPTH_TO_SPACE MIRROR_PAD EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL GELU L2_NORMALIZATION"""
_INT8_AND_16 = """SOFTMAX CONCATENATION MEAN REDUCE_MAX REDUCE_MIN RELU6 LOGISTIC TANH AVERAGE_POOL_2D MAX_POOL_2D
PAD PADV2 PACK BATCH_MATMUL"""

# By the type of the first input.
_BY_TYPE: dict[str, dict[str, int]] = {
    **{op: {"int8": 2} for op in _INT8_ONLY.split()},
    **{op: {"int8": 2, "int16": 3} for op in _INT8_AND_16.split()},
    **{op: {"int8": 2, "int16": 4} for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "MAXIMUM", "MINIMUM")},
    **{op: {"int8": 2, "int16": 4} for op in ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")},
    "ABS": {"int8": 2, "int16": 3},
    "ADD": {"int8": 2, "int16": 3, "int64": 4},
    "BROADCAST_TO": {"int8": 3, "int16": 3},
    "CONV_2D": {"int8": 3},
    "DEPTHWISE_CONV_2D": {"int8": 3},
    "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3},
    "EXP": {"int8": 2, "int16": 2},
    "FULLY_CONNECTED": {"int8": 4},
    "GATHER": {"int8": 2, "bool": 3, "int16": 4},
    "LEAKY_RELU": {"int16": 2},
    "MUL": {"int8": 2, "int16": 4, "int64": 5},
    "RELU": {"int8": 2, "uint8": 2, "int16": 3},
    "SLICE": {"int8": 2, "string": 3, "int16": 4},
    "STRIDED_SLICE": {"int8": 2, "bool": 3, "string": 5},
    "SUB": {"int8": 2, "int64": 4, "int16": 5},
    "TILE": {"string": 2, "int8": 3},
    "TRANSPOSE": {"int8": 2, "bool": 3, "int16": 5},
    "UNPACK": {"int8": 2, "uint8": 2, "bool": 3, "int16": 4},
}


class _Node:
    def __init__(self, subgraph: Any, operator: Any) -> None:
        inputs = [subgraph.tensors[index] for index in operator.inputs if index >= 0]
        self._options = operator.builtinOptions
        self.output = subgraph.tensors[operator.outputs[0]]
        self.slots = len(operator.inputs)
        self.types = [file.TYPE_NAMES[tensor.type] for tensor in inputs]
        self.shapes = [file.shape_of(tensor) for tensor in inputs]
        self.scales = [file.scales_of(tensor) for tensor in inputs]
        self.rank = len(self.shapes[0])
        self.hybrid = self.types[:2] == ["float32", "int8"]
        self.hybrid_per_channel = self.hybrid and len(self.scales[1]) > 1
        self.wide_broadcast = max(map(len, self.shapes)) > 4 and self.shapes[0] != self.shapes[-1]

    def option(self, *names: str) -> Any:
        return max(getattr(self._options, name, 0) for name in names)

    def rescales_up(self) -> bool:
        result = file.scales_of(self.output)
        return bool(result and all(self.scales) and self.scales[0][0] * self.scales[1][0] >= result[0])


# Each version, and whether the node needs it.
_BY_FEATURE: dict[str, Callable[[_Node], dict[int, Any]]] = {
    "BATCH_MATMUL": lambda n: {4: n.hybrid and n.option("asymmetricQuantizeInputs")},
    "BATCH_TO_SPACE_ND": lambda n: {3: n.rank != 4},
    "BROADCAST_TO": lambda n: {2: True},
    "CAST": lambda n: {3: "int8" in (n.types[0], file.TYPE_NAMES[n.output.type])},
    "CONV_2D": lambda n: {6: n.shapes[0][-1:] != n.shapes[1][-1:], 5: n.hybrid_per_channel, 2: n.hybrid},
    "DEPTHWISE_CONV_2D": lambda n: {
        6: n.hybrid_per_channel,
        4: n.hybrid,
        2: n.option("dilationWFactor", "dilationHFactor") > 1,
    },
    "DEQUANTIZE": lambda n: {5: len(n.scales[0]) > 1},
    "DIV": lambda n: {2: n.wide_broadcast},
    "FULLY_CONNECTED": lambda n: {
        12: n.hybrid_per_channel,
        9: n.hybrid and n.option("asymmetricQuantizeInputs"),
        6: n.slots == 2,
        5: n.option("keepNumDims"),
        3: n.hybrid,
    },
    "GATHER": lambda n: {5: n.option("batchDims")},
    "MAXIMUM": lambda n: {3: n.wide_broadcast},
    "MINIMUM": lambda n: {3: n.wide_broadcast},
    "MUL": lambda n: {3: n.rescales_up()},
    "PAD": lambda n: {4: n.rank > 4},
    "PADV2": lambda n: {4: n.rank > 4},
    "QUANTIZE": lambda n: {2: file.TYPE_NAMES[n.output.type] == "int16"},
    "RESIZE_BILINEAR": lambda n: {3: n.option("halfPixelCenters")},
    "RESIZE_NEAREST_NEIGHBOR": lambda n: {3: n.option("halfPixelCenters", "alignCorners")},
    "SLICE": lambda n: {5: n.rank > 4},
    "SPACE_TO_BATCH_ND": lambda n: {3: n.rank != 4},
    "SPLIT": lambda n: {4: n.types[1] == "int16", 3: n.types[1] == "int32", 2: n.types[1] == "int8"},
    "STRIDED_SLICE": lambda n: {6: n.option("ellipsisMask", "newAxisMask"), 4: n.rank > 4},
    "SUB": lambda n: {3: n.wide_broadcast},
    "TRANSPOSE": lambda n: {6: n.rank > 5, 4: n.rank > 4},
    "TRANSPOSE_CONV": lambda n: {
        4: n.option("fusedActivationFunction"),
        3: len(n.types) == 4,
        2: n.types[1] == "int8",
    },
}


def raise_versions(model: Any) -> None:
    """All nodes of one operator share its version, so it is the highest that any needs."""
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            name = file.op_name(model, operator)
            if name not in _BY_TYPE and name not in _BY_FEATURE:
                continue
            node = _Node(subgraph, operator)
            features = _BY_FEATURE[name](node) if name in _BY_FEATURE else {}
            needed = [version for version, applies in features.items() if applies]
            code = model.operatorCodes[operator.opcodeIndex]
            code.version = max(code.version, _BY_TYPE.get(name, {}).get(node.types[0], 1), *needed)
