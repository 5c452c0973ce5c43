"""What `modelmake inspect` tells of an ONNX model."""

from __future__ import annotations

from collections import Counter
from typing import Any

import onnx

from toolchains.formats.onnx import casts, graph

# ONNX Runtime's compatibility table: the first release for each opset, and for each IR version.
_BY_OPSET = {
    8: "0.1",
    9: "0.3",
    10: "0.4",
    11: "1.0",
    12: "1.3",
    13: "1.6",
    14: "1.8",
    15: "1.9",
    16: "1.11",
    17: "1.12",
}
_BY_OPSET |= {18: "1.14", 19: "1.15", 20: "1.17", 21: "1.18"}
_BY_IR = {3: "0.1", 5: "0.4", 6: "1.0", 7: "1.3", 8: "1.9", 9: "1.15", 10: "1.18"}


def summarize(model: onnx.ModelProto) -> dict[str, Any]:
    opsets = {each.domain or "ai.onnx": each.version for each in model.opset_import}
    nodes = (node for inner in graph.graphs(model.graph) for node in inner.node)
    counts = Counter((node.domain or "ai.onnx", node.op_type) for node in nodes)
    return {
        "precision": graph.precision(model),
        "inputs": [casts.describe(model, value) for value in graph.real_inputs(model)],
        "outputs": [casts.describe(model, value) for value in model.graph.output],
        "operators": [
            {
                "op": op if domain == "ai.onnx" else f"{domain}.{op}",
                "version": _version(domain, op, opsets),
                "count": count,
            }
            for (domain, op), count in counts.most_common()
        ],
        "opset": opsets.get("ai.onnx"),
        "ir_version": model.ir_version,
        "oldest_runtime": _oldest_runtime(opsets.get("ai.onnx", 0), model.ir_version),
    }


def _version(domain: str, op: str, opsets: dict[str, int]) -> int | None:
    """The opset in which the operator last changed."""
    try:
        return onnx.defs.get_schema(op, opsets[domain], "" if domain == "ai.onnx" else domain).since_version
    except (KeyError, TypeError, onnx.defs.SchemaError):
        return opsets.get(domain)


def _oldest_runtime(opset: int, ir_version: int) -> str | None:
    """None for one newer than the table."""
    needs = [
        next((release for highest, release in table.items() if wanted <= highest), None)
        for table, wanted in ((_BY_OPSET, opset), (_BY_IR, ir_version))
    ]
    return None if None in needs else max(map(str, needs), key=lambda release: list(map(int, release.split("."))))
