"""Recognises a file that a vendor's compiler has already made its own."""

from __future__ import annotations

import struct
from typing import NamedTuple

from toolchains.tflite.graph import Graph, Node

# By custom operator: the compiler, and the NPU.
_COMPILERS = {
    "ethos-u": ("Vela", "Ethos-U"),
    "NeutronGraph": ("NXP's Neutron converter", "Neutron"),
    "NeutronOp": ("NXP's Neutron converter", "Neutron"),
    "vsi-npu": ("VeriSilicon's tools", "VeriSilicon NPU"),
    "edgetpu-custom-op": ("the Edge TPU compiler", "Edge TPU"),
}
_ETHOS_U = {0: "u55", 1: "u65", 2: "u85"}


class Compiled(NamedTuple):
    op: str
    compiler: str
    npu: str
    config: str | None
    """The NPU's exact model, where the file tells it: "ethos-u65-256"."""


def recognise(graph: Graph) -> Compiled | None:
    node = next((node for node in graph.nodes if node.custom and node.op in _COMPILERS), None)
    if not node:
        return None
    compiler, npu = _COMPILERS[node.op]
    version = bytes(graph.metadata.get("vela_version", b"")[:20]).decode(errors="replace").strip("\0")
    return Compiled(node.op, f"{compiler} {version}".strip(), npu, _ethos_u(node))


def _ethos_u(node: Node) -> str | None:
    """The command stream opens with a mark, and an order that holds the NPU's CONFIG register."""
    head = bytes(node.input(0).data[:12])
    if node.op != "ethos-u" or len(head) < 12:
        return None
    mark, order, config = struct.unpack("<4sII", head)
    product = _ETHOS_U.get(config >> 28)
    return f"ethos-{product}-{2 ** (config & 15)}" if mark == b"COP1" and order & 255 == 1 and product else None
