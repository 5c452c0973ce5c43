"""One ONNX node on its way to TFLite."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from toolchains.formats.tflite.graph import Tensor
from toolchains.formats.tflite.rewrites.parts import Nodes, array

Translate = Callable[..., Tensor | Sequence[Tensor]]
"""Takes a `Call` and the node's inputs, with None for one that is left out, and gives its results.

It raises ValueError for a form of the operator that it cannot translate.
"""


class Call(Nodes):
    """Holds the TFLite nodes that take the place of `node`."""

    def __init__(self, node: onnx.NodeProto, opset: int) -> None:
        super().__init__()
        self.node, self.op, self.opset = node, node.op_type, opset
        self._stated = {each.name: helper.get_attribute_value(each) for each in node.attribute}

    def stated(self, name: str, default: Any = None) -> Any:
        value = self._stated.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def numbers(self, given: Tensor | None, name: str, default: Any = ()) -> list[Any]:
        """Gives the values of a constant input, which older opsets state as the attribute `name`."""
        return list(np.ravel(array(given) if given else self.stated(name, default)).tolist())

    def axis_to_end(self, tensor: Tensor, axis: int) -> Tensor:
        return self.transpose(
            tensor, [*(each for each in range(tensor.rank) if each != axis % tensor.rank), axis % tensor.rank]
        )

    def axis_from_end(self, tensor: Tensor, axis: int) -> Tensor:
        order = list(range(tensor.rank - 1))
        order.insert(axis % tensor.rank, tensor.rank - 1)
        return self.transpose(tensor, order)

    def by_channel(self, tensor: Tensor, rank: int) -> Tensor:
        """Shapes a vector so that it broadcasts along the channels of a tensor with that many axes."""
        return self.reshape(tensor, (tensor.size, *[1] * (rank - 2)))


def require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(what)
