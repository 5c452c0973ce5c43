"""What a TFLite file shows without being run."""

from typing import Any

from toolchains.formats.tflite import reader
from toolchains.placement.costs import arena_bytes

_LARGEST = 3


def edges() -> list[list[dict[str, Any]]]:
    graph = reader.view("model.tflite")
    return [[tensor.describe() for tensor in side] for side in (graph.inputs, graph.outputs)]


def examine() -> dict[str, Any]:
    graph = reader.view("model.tflite")
    scales = {tensor.name: max(map(abs, tensor.scales)) for tensor in graph.tensors if tensor.scale}
    largest = sorted(scales, key=scales.__getitem__, reverse=True)[:_LARGEST]
    return {"largest_scales": {name: scales[name] for name in largest}, "arena_bytes": arena_bytes(graph)}
