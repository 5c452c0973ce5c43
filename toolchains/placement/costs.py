"""What a TFLite model asks of a board: where its arithmetic is done, and how much memory it works in."""

from __future__ import annotations

import re
import struct
from itertools import accumulate

from toolchains.formats.tflite import macs
from toolchains.formats.tflite.graph import Graph, Tensor

_PLAN = "OfflineMemoryAllocation"
_SCRATCH, _FAST_SCRATCH = 2, 3
"""Of an Ethos-U operator's inputs. The second is the first again, or lies within it, or in an SRAM of its own."""


def mac_share(before: Graph, compiled: Graph) -> float | None:
    """What a compiler took is a custom operator afterwards, and so counts for nothing."""
    work = sum(map(macs.count, before.nodes))
    return max(0.0, 1 - sum(map(macs.count, compiled.nodes)) / work) if work else None


def _bytes(tensor: Tensor) -> int:
    bits = re.search(r"\d+", tensor.dtype)
    return abs(tensor.size) * (int(bits[0]) if bits else 8) // 8


def arena_bytes(graph: Graph) -> int:
    """By the compiler's own plan, if the file has one. Else the most that is alive at once, which is a floor."""
    plan = bytes(graph.metadata.get(_PLAN, b""))
    if len(plan) >= 4 * (3 + len(graph.tensors)):
        offsets = struct.unpack_from(f"<{len(graph.tensors)}i", plan, 12)
        on_npu = [node for node in graph.nodes if node.op == "ethos-u"]
        apart = {node.input(_FAST_SCRATCH) for node in on_npu} - {node.input(_SCRATCH) for node in on_npu}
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
