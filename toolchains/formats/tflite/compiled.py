"""Reads a file that a vendor's compiler has made its own: which compiler, and what it left to the CPU."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from toolchains.errors import Mistake, ToolFailure
from toolchains.formats.tflite.graph import CASTS, Graph, Node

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


def require_same_edges(tool: str, before: Graph, after: Graph) -> None:
    for side in ("inputs", "outputs"):
        wanted, found = ([(each.name, each.dtype) for each in getattr(one, side)] for one in (before, after))
        if wanted != found:
            raise ToolFailure(f"{tool} changed the model's {side} from {wanted} to {found}")


def placement(tool: str, before: Graph, after: Graph, explain: Callable[[Node], tuple[str, str]]) -> dict[str, Any]:
    """Counted in the compiled file, since a tool's own counts differ by version. `explain` gives a reason and a fix."""
    on_cpu, refusals = [node for node in after.nodes if node.op not in _COMPILERS], []
    for node in on_cpu:
        reason, fix = explain(node)
        if any(tensor.dtype == "float32" for tensor in (*node.inputs, *node.outputs)):
            reason = "it works on float32 values"
            fix = "use an operator that has an integer form, or move this one out of the model"
        if node.op in CASTS and {*node.inputs, *node.outputs} & {*after.inputs, *after.outputs}:
            fix = "use integer input_type and output_type in [converter]"
        refusals.append({"op": node.op, "output": node.output.name, "reason": reason, "fix": fix})
    if len(on_cpu) == len(after.nodes):
        causes = list(dict.fromkeys(f"{each['op']}: {each['reason']}" for each in refusals))[:5]
        fix = refusals[0]["fix"] if refusals else "give it a model that computes something"
        raise Mistake("\n".join([f"{tool} put no operator on the NPU.", *causes, f"Fix: {fix}"]))
    return {
        "evidence": "compiler",
        "loads": True,
        "accelerator_ops": max(0, len(before.nodes) - len(on_cpu)),
        "cpu_ops": len(on_cpu),
        "partitions": len(after.nodes) - len(on_cpu),
        "refusals": refusals,
    }
