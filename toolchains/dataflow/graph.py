"""A float model's operators, reduced to what they do to the ranges of its tensors."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Key = Any
"""A tensor, in any hashable form that its format likes."""
Role = Literal["layer", "carrier", "product", "gated", "other"]

_FAR = np.geomspace(64, 1e6, 15)
GRID = np.concatenate([-_FAR[::-1], np.arange(-32, 32.01, 1 / 16), _FAR])
"""Elementwise operators are known by their results for these values."""
_LONGEST_CURVE = 12


class Weights(NamedTuple):
    """Each array is [outputs, inputs], or has one value for each channel if the layer is depthwise."""

    energy: Array
    """The sum of the squares of each kernel."""
    peaks: Array
    """The greatest magnitude in each kernel."""
    taps: int
    """The number of weights in a kernel."""

    @classmethod
    def of(cls, kernels: Array, depthwise: bool) -> "Weights":
        """`kernels` is [outputs, taps, inputs], with one output if it is depthwise."""
        kernels = kernels[0] if depthwise else kernels
        return cls(np.square(kernels).sum(-2), np.abs(kernels).max(-2), kernels.shape[-2])

    @property
    def depthwise(self) -> bool:
        return self.energy.ndim == 1


@dataclass(frozen=True, eq=False)
class Operation:
    inputs: tuple[Key, ...]
    """Only the computed floats are listed."""
    outputs: tuple[Key, ...]
    role: Role = "other"
    """What becomes of a factor on each channel. A `layer` can take any into its weights, on either side. A `carrier`
    passes it from all its inputs to its result. A `product` passes it on from one of its two inputs. A `gated` one is
    x times a gate of x, and can be taken apart."""
    weights: Weights | None = None
    function: Callable[..., Array] | None = None
    """If it works on each value alone, and alike in all channels, this computes it from `inputs`."""
    moves: bool = False
    """True if it only picks and moves values."""
    fills: tuple[int, ...] = ()
    """The positions of the inputs that have the result's shape. Any others are broadcast."""
    ceiling: float | None = None
    """The value at which a layer or a carrier cuts off its result, as a RELU6 does."""


@dataclass(frozen=True)
class Dataflow:
    operations: Sequence[Operation]
    """Each comes after those that write its inputs."""
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]

    @cached_property
    def readers(self) -> Mapping[Key, list[Operation]]:
        found = defaultdict(list)
        for operation in self.operations:
            for tensor in dict.fromkeys(operation.inputs):
                found[tensor].append(operation)
        return found

    def curves_of(self, root: Key) -> dict[Key, Array]:
        """Gives the tensors that follow from `root` alone, value by value, each with its results for `GRID`."""
        found, waiting = {root: GRID}, list(self.readers[root])
        while waiting and len(found) <= _LONGEST_CURVE:
            each = waiting.pop(0)
            if each.function and each.outputs[0] not in found and all(tensor in found for tensor in each.inputs):
                with np.errstate(all="ignore"):
                    found[each.outputs[0]] = each.function(*(found[tensor] for tensor in each.inputs))
                waiting += self.readers[each.outputs[0]]
        return found

    def inner(self) -> set[Key]:
        """Gives the tensors that reach an output, or an operator of unknown effect, only through a further layer."""
        exposed = set(self.outputs)
        for each in reversed(self.operations):
            known = each.role != "other" or each.function or each.moves
            if each.role != "layer" and not (known and exposed.isdisjoint(each.outputs)):
                exposed.update(each.inputs)
        return {tensor for each in self.operations for tensor in each.outputs} - exposed
