"""Makes a dense layer of each product with constant weights, since Vela before version 5 takes no BATCH_MATMUL."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from toolchains.rewrites import products
from toolchains.tflite import file, reader, writer


def make_dense() -> dict[str, Any]:
    data = Path("model.tflite").read_bytes()
    graph = reader.read(data)
    dense = {
        node.index: products.matmul(node)
        for node in graph.nodes
        if node.op == "BATCH_MATMUL" and node.input(1).constant and node.data.dtype == "int8"
    }
    nodes = tuple(each for node in graph.nodes for each in dense.get(node.index) or [node])
    file.save(writer.write(data, graph, replace(graph, nodes=nodes)), "result.tflite")
    file.keep_attachments(data, "result.tflite")
    count = sum(map(bool, dense.values()))
    return {"rewrites": [f"made a FULLY_CONNECTED of {count} BATCH_MATMUL with constant weights"] if count else []}
