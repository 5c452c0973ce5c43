"""What rewrites build their nodes from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from toolchains.formats.tflite import versions
from toolchains.formats.tflite.graph import Node, Tensor


@dataclass(frozen=True)
class Rewrite:
    name: str
    ops: tuple[str, ...]
    apply: Callable[[Node], list[Node] | None]
    """Gives the nodes that write the same outputs in that node's place, or None if that cannot be done."""
    does: str
    """What the manifest says of it, after the nodes' names."""
    exact: bool = True
    any_shape: bool = False
    """True if it stores no size that could depend on the data."""


def array(tensor: Tensor) -> NDArray[Any]:
    """Gives a constant's values. Raises ValueError unless the file holds them plainly."""
    if not tensor.constant or tensor.sparse or tensor.dtype == "int4":
        raise ValueError("not a plain constant")
    return np.frombuffer(tensor.data, tensor.dtype).reshape(tensor.shape)


def holding(like: Tensor, values: NDArray[Any]) -> Tensor:
    """Makes a constant with that tensor's quantization."""
    shape = values.shape
    return replace(like, shape=shape, signature=shape, data=values.tobytes(), constant=True, widened=False)


def constant(name: str, values: ArrayLike, dtype: str = "float32") -> Tensor:
    return holding(Tensor(name, (), dtype), np.asarray(values, dtype))


def integers(name: str, values: ArrayLike) -> Tensor:
    return constant(name, values, "int32")


def shaped(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Makes a tensor to be computed, with that one's type and quantization."""
    sizes = tuple(map(int, shape))
    return replace(like, shape=sizes, signature=sizes, data=b"", constant=False, widened=False)


def alike(first: Tensor, second: Tensor) -> bool:
    """Tells whether equal bytes mean equal values in both tensors."""
    return (first.dtype, first.scale, first.zero_point) == (second.dtype, second.scale, second.zero_point)


class Nodes(list[Node]):
    """Each method gives the resulting tensor, which is `into` if that is given.

    Without `into`, a step that changes nothing is left out, and one on a constant is done at once.
    """

    def add(self, op: str, inputs: Sequence[Tensor], into: Tensor, **options: Any) -> Tensor:
        node = Node(op, tuple(inputs), (into,), options)
        self.append(replace(node, version=versions.least(node)))
        return into

    def compute(
        self, op: str, first: Tensor | ArrayLike, *more: Tensor | ArrayLike, into: Tensor | None = None, **options: Any
    ) -> Tensor:
        """Adds an operator that works on each element. Numbers become constants of the last tensor's type."""
        like = [each for each in (first, *more) if isinstance(each, Tensor)][-1]
        operands = [
            each
            if isinstance(each, Tensor)
            else constant("constant", np.array(each, ndmin=min(like.rank, 1)), like.dtype)
            for each in (first, *more)
        ]
        named = next((each for each in operands if not each.constant), like)
        result = shaped(replace(like, name=named.name), np.broadcast_shapes(*(each.shape for each in operands)))
        return self.add(op, operands, into or result, **options)

    def reduce(self, op: str, tensor: Tensor, axes: Iterable[int], into: Tensor | None = None) -> Tensor:
        """The axes stay, with a size of 1."""
        axes = sorted({axis % tensor.rank for axis in axes})
        shape = [1 if axis in axes else size for axis, size in enumerate(tensor.shape)]
        return self.add(op, [tensor, integers("axes", axes)], into or shaped(tensor, shape), keep_dims=True)

    def pad(self, tensor: Tensor, widths: Sequence[Sequence[int]], *value: Tensor, op: str = "PAD") -> Tensor:
        """`widths` has what goes before and after each axis. A negative one cuts that much off."""
        sizes = zip(tensor.shape, widths, strict=True)
        tensor = self.pick(tensor, [range(max(-first, 0), size + min(last, 0)) for size, (first, last) in sizes])
        widths = np.maximum(widths, 0).tolist()
        shape = [size + sum(ends) for size, ends in zip(tensor.shape, widths, strict=True)]
        if tuple(shape) == tensor.shape:
            return tensor
        return self.add("PADV2" if value else op, [tensor, integers("widths", widths), *value], shaped(tensor, shape))

    def pick(self, tensor: Tensor, ranges: Sequence[range], into: Tensor | None = None) -> Tensor:
        """Takes those indices of each axis."""
        begin, size = [each.start for each in ranges], list(map(len, ranges))
        if all(each.step == 1 or len(each) == 1 for each in ranges):
            return self.cut(tensor, begin, size, into)
        ends = [each[-1] + (1 if each.step > 0 else -1) for each in ranges]
        bounds = integers("begin", begin), integers("end", ends), integers("steps", [each.step for each in ranges])
        to_the_start = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
        return self.add("STRIDED_SLICE", [tensor, *bounds], into or shaped(tensor, size), end_mask=to_the_start)

    def gather(self, tensor: Tensor, places: Tensor, axis: int, into: Tensor | None = None) -> Tensor:
        shape = (*tensor.shape[:axis], *places.shape, *tensor.shape[axis + 1 :])
        return self.add("GATHER", [tensor, places], into or shaped(tensor, shape), axis=axis)

    def reshape(self, tensor: Tensor, shape: Sequence[int], into: Tensor | None = None) -> Tensor:
        if not into and tuple(shape) == tensor.shape:
            return tensor
        if not into and tensor.constant:
            return holding(tensor, array(tensor).reshape(shape))
        return self.add("RESHAPE", [tensor, integers("shape", shape)], into or shaped(tensor, shape))

    def transpose(self, tensor: Tensor, order: Sequence[int], into: Tensor | None = None) -> Tensor:
        shape, moved = [tensor.shape[axis] for axis in order], [axis for axis in order if tensor.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(tensor, shape, into)
        if not into and tensor.constant:
            return holding(tensor, array(tensor).transpose(order))
        return self.add("TRANSPOSE", [tensor, integers("order", order)], into or shaped(tensor, shape))

    def cut(self, tensor: Tensor, begin: Sequence[int], size: Sequence[int], into: Tensor | None = None) -> Tensor:
        if tuple(size) == tensor.shape:
            return self.reshape(tensor, size, into)
        if not into and tensor.constant:
            return holding(tensor, array(tensor)[tuple(slice(a, a + b) for a, b in zip(begin, size, strict=True))])
        inputs = [tensor, integers("begin", begin), integers("size", size)]
        return self.add("SLICE", inputs, into or shaped(tensor, size))

    def part(self, tensor: Tensor, axis: int, start: int, length: int, into: Tensor | None = None) -> Tensor:
        begin, size = [0] * tensor.rank, list(tensor.shape)
        begin[axis], size[axis] = start, length
        return self.cut(tensor, begin, size, into)

    def join(self, tensors: Sequence[Tensor], axis: int, into: Tensor | None = None) -> Tensor:
        shape = list(tensors[0].shape)
        shape[axis] = sum(tensor.shape[axis] for tensor in tensors)
        if len(tensors) == 1:
            return self.reshape(tensors[0], shape, into)
        return self.add("CONCATENATION", tensors, into or shaped(tensors[0], shape), axis=axis)


def only(op: str, inputs: Sequence[Tensor], output: Tensor, **options: Any) -> Nodes:
    nodes = Nodes()
    nodes.add(op, inputs, output, **options)
    return nodes


def reshaped(tensor: Tensor, output: Tensor) -> Nodes:
    return only("RESHAPE", [tensor, integers("shape", output.shape)], output)


def changed(node: Node, inputs: Sequence[Tensor] | None = None, **options: Any) -> Node:
    """Gives a copy of the node with those inputs and options, at the version that it then needs."""
    result = replace(node, inputs=tuple(inputs or node.inputs), options={**node.options, **options})
    return replace(result, version=versions.true_version(result))
