"""Reads a TFLite file in which a vendor's compiler has replaced operators with a custom one of its own."""

from collections.abc import Callable, Collection

from toolchains.errors import Mistake, ToolFailure
from toolchains.formats.tflite import macs
from toolchains.formats.tflite.graph import CASTS, Graph, Node


def compiler_of(graph: Graph, compiler: str, version_in: str) -> str:
    """Adds the compiler's version to its name, if the entry `version_in` of the file's metadata has it."""
    version = bytes(graph.metadata.get(version_in, b"")[:20]).decode(errors="replace").strip("\0")
    return f"{compiler} {version}".strip()


def require_same_edges(tool: str, before: Graph, after: Graph) -> None:
    for side in ("inputs", "outputs"):
        wanted, found = ([(each.name, each.dtype) for each in getattr(one, side)] for one in (before, after))
        if wanted != found:
            raise ToolFailure(f"{tool} changed the model's {side} from {wanted} to {found}")


def placement(
    tool: str, ops: Collection[str], before: Graph, after: Graph, explain: Callable[[Node], tuple[str, str]]
) -> dict[str, object]:
    """Counts the operators in the compiled file, since a tool's own counts differ by version.

    `ops` are the custom operators that run on the NPU. `explain` gives a reason and a fix for any other node.
    """
    on_cpu, refusals = [node for node in after.nodes if node.op not in ops], []
    for node in on_cpu:
        reason, fix = explain(node)
        if any(tensor.dtype == "float32" for tensor in (*node.inputs, *node.outputs)):
            reason = "it works on float32 values"
            fix = "use an operator that has an integer form, or move this one out of the model"
        at_edge = {*node.inputs, *node.outputs} & {*after.inputs, *after.outputs}
        if node.op in CASTS and any(tensor.dtype == "float32" for tensor in at_edge):
            fix = "use integer input_type and output_type in [converter]"
        refusals.append({"op": node.op, "output": node.output.name, "reason": reason, "fix": fix})
    if len(on_cpu) == len(after.nodes):
        causes = list(dict.fromkeys(f"{each['op']}: {each['reason']}" for each in refusals))[:5]
        fix = refusals[0]["fix"] if refusals else "give it a model that computes something"
        raise Mistake("\n".join([f"{tool} put no operator on the NPU.", *causes, f"Fix: {fix}"]))
    work, left = (sum(map(macs.count, each.nodes)) for each in (before, after))  # A custom operator counts as none.
    return {
        "evidence": "compiler",
        "loads": True,
        "accelerator_ops": max(0, len(before.nodes) - len(on_cpu)),
        "cpu_ops": len(on_cpu),
        "partitions": len(after.nodes) - len(on_cpu),
        "refusals": refusals,
        "mac_share": max(0.0, 1 - left / work) if work else None,
    }
