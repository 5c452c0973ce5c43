"""Runs a model in LiteRT, on real values in the source model's layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

Array = NDArray[Any]
Axes = Sequence[Sequence[int] | None]
"""For each input or output, the order in which it holds the source's axes."""


class Runtime:
    """Raises ValueError or RuntimeError if LiteRT refuses the model."""

    def __init__(self, path: str, keep_tensors: bool = False) -> None:
        try:
            self.interpreter = _open(path, keep_tensors, delegates=not keep_tensors)
            self.delegate_refused = False
        except RuntimeError:  # XNNPACK takes some nodes and then fails to prepare them
            self.interpreter = _open(path, keep_tensors, delegates=False)
            self.delegate_refused = True
        self.inputs = self.interpreter.get_input_details()

    def run(self, sample: Sequence[Array], input_axes: Axes, output_axes: Axes = ()) -> list[Array]:
        self.interpreter.reset_all_variables()  # else a result would depend on the samples before it
        for values, tensor, axes in zip(sample, self.inputs, input_axes, strict=True):
            moved = values if axes is None else values.transpose(axes)
            self.interpreter.set_tensor(tensor["index"], _encode(moved, tensor).reshape(tensor["shape"]))
        self.interpreter.invoke()
        results = []
        for tensor, axes in zip(self.interpreter.get_output_details(), output_axes, strict=False):
            values = _decode(self.interpreter.get_tensor(tensor["index"]), tensor)
            results.append(values if axes is None else values.transpose(np.argsort(axes)))
        return results


def _open(path: str, keep_tensors: bool, delegates: bool) -> Any:
    interpreter = Interpreter(
        model_path=path,
        experimental_preserve_all_tensors=keep_tensors,
        experimental_op_resolver_type=(
            OpResolverType.AUTO if delegates else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        ),
    )
    interpreter.allocate_tensors()
    return interpreter


def _encode(values: Array, tensor: Mapping[str, Any]) -> Array:
    scale, zero_point = tensor["quantization"]
    if scale and np.issubdtype(tensor["dtype"], np.integer):
        limits = np.iinfo(tensor["dtype"])
        values = np.clip(np.rint(values / scale) + zero_point, limits.min, limits.max)
    return np.ascontiguousarray(values, tensor["dtype"])


def _decode(values: Array, tensor: Mapping[str, Any]) -> Array:
    scale, zero_point = tensor["quantization"]
    if scale and np.issubdtype(values.dtype, np.integer):
        return np.asarray((values.astype(np.float32) - zero_point) * scale, np.float32)
    return values
