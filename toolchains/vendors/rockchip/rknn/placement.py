"""From the toolkit's table of layers to where each runs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from toolchains.vendors.rockchip.rknn.log import Layer

_EDGES = ("InputOperator", "OutputOperator")
_MOVES = ("Reshape", "Transpose", "exDataConvert")
# Rockchip's RKNNToolKit2_OP_Support-2.3.0.md has these as "Not Supported". The toolkit hands them to the CPU all
# the same, and a librknnrt that lacks one stops with "Unsupport CPU op".
_UNLISTED = """
    Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow
    CastLike Ceil Celu CenterCropPad Col2Im Compress ConcatFromSequence ConvInteger Cosh CumSum DeformConv Det DFT
    DynamicQuantizeLinear Einsum GatherND GlobalLpPool GridSample GroupNormalization HammingWindow HannWindow Hardmax
    IsInf IsNaN Loop LpPool MatMulInteger Mean MelWeightMatrix Multinomial Neg NegativeLogLikelihoodLoss
    NonMaxSuppression NonZero Not OneHot Optional OptionalGetElement OptionalHasElement Or QLinearConv QLinearMatMul
    RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum
    ReduceLogSumExp ReduceProd ReduceSumSquare RNN Round Scan ScatterElements Selu SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap Shrink Sign Sinh SoftmaxCrossEntropyLoss
    Softsign SplitToSequence STFT StringNormalizer Sum Tan TfIdfVectorizer ThresholdedRelu TopK Trilu Unique Xor
"""


def doubts(layers: Sequence[Layer]) -> list[str]:
    """A message for each kind of CPU layer that the board's runtime may not have."""
    unlisted = dict.fromkeys(each.op for each in layers if each.device != "NPU" and each.op in _UNLISTED.split())
    return [
        f"librknnrt may refuse to load it: Rockchip lists {op} as not supported, yet the toolkit left it to the CPU\n"
        "Fix: replace the operator, cut it off the model, or supply it with rknn_register_custom_ops"
        for op in unlisted
    ]


def _refusal(layers: Sequence[Layer], index: int, remove_reshape: bool) -> dict[str, str]:
    layer = layers[index]
    reason = f"rknn-toolkit2 left it to the {layer.device}, and gives no reason"
    fix = "replace it in the source with operators that the NPU has, or cut it off and compute it in your application"
    before, after = layers[max(index - 1, 0)].op, layers[min(index + 1, len(layers) - 1)].op
    if layer.op == "Reshape" and not remove_reshape and (before == "InputOperator" or after == "OutputOperator"):
        reason = "the NPU's tensors have four axes, and an input or output has not"
        fix = "remove_reshape = true in this target's [converter], which gives them four"
    elif layer.op in _MOVES:
        fix = "it may be the toolkit's own: look in its log's table of layers for the operator beside it"
    return {"op": layer.op, "name": layer.name, "reason": reason, "fix": fix}


def placement(layers: Sequence[Layer], remove_reshape: bool) -> dict[str, Any]:
    """Counts the toolkit's layers, of which one may stand for several operators of the source."""
    working = {index: layer for index, layer in enumerate(layers) if layer.op not in _EDGES}
    refusals = [_refusal(layers, index, remove_reshape) for index, each in working.items() if each.device != "NPU"]
    on_npu, total = sum(each.macs for each in layers if each.device == "NPU"), sum(each.macs for each in layers)
    return {
        "mac_share": on_npu / total if total else None,
        "evidence": "compiler",
        "accelerator_ops": len(working) - len(refusals),
        "cpu_ops": len(refusals),
        "partitions": sum(device == "NPU" for device, _ in groupby(each.device for each in working.values())),
        "refusals": refusals,
    }
