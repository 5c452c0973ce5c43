"""Works out how much memory a TFLite model needs on a board."""

import re
import struct
from collections.abc import Collection
from itertools import accumulate

from toolchains.formats.tflite.graph import Graph, Tensor

_PLAN = "OfflineMemoryAllocation"


def _bytes(tensor: Tensor) -> int:
    bits = re.search(r"\d+", tensor.dtype)
    return abs(tensor.size) * (int(bits[0]) if bits else 8) // 8


def arena_bytes(graph: Graph, apart: Collection[Tensor] = ()) -> int:
    """Follows the compiler's own plan if the file has one, leaving out the tensors that it keeps `apart`.

    Otherwise it gives the most bytes that are alive at once, which is a lower bound.
    """
    plan = bytes(graph.metadata.get(_PLAN, b""))
    if len(plan) >= 4 * (3 + len(graph.tensors)):
        offsets = struct.unpack_from(f"<{len(graph.tensors)}i", plan, 12)
        placed = zip(offsets, graph.tensors, strict=True)
        return max((at + _bytes(tensor) for at, tensor in placed if at >= 0 and tensor not in apart), default=0)
    born = dict.fromkeys(graph.inputs, 0)
    born |= {tensor: index for index, node in enumerate(graph.nodes) for tensor in node.outputs}
    last = {tensor: index for index, node in enumerate(graph.nodes) for tensor in node.inputs}
    last |= dict.fromkeys(graph.outputs, len(graph.nodes))
    changes = [0] * (len(graph.nodes) + 2)
    for tensor, start in born.items():
        changes[start] += _bytes(tensor)
        changes[last.get(tensor, start) + 1] -= _bytes(tensor)
    return max(accumulate(changes))
