"""Takes a cast off the model's edge. The values stay the same, and the application converts them."""

from __future__ import annotations

from dataclasses import replace

from toolchains.formats.tflite.graph import Graph, Node, Tensor


def _only_converts(outer: Tensor, inner: Tensor) -> bool:
    return bool(inner.scale) and not inner.per_channel and outer.scale in (None, inner.scale)


def side_of(graph: Graph, cast: Node) -> str | None:
    """ "input_type" or "output_type", if the model can do without the cast."""
    given, result = cast.data, cast.output
    others = {tensor for node in graph.nodes if node is not cast for tensor in node.inputs}
    if given in graph.outputs:
        return None
    if given in graph.inputs:
        alone = given not in others and result not in graph.outputs
        return "input_type" if alone and _only_converts(given, result) else None
    alone = result in graph.outputs and result not in others and not given.constant
    return "output_type" if alone and _only_converts(result, given) else None


def without(graph: Graph, cast: Node) -> Graph:
    """The tensor on its inner side becomes the edge, under the edge's name."""
    outer, inner = (cast.data, cast.output) if cast.data in graph.inputs else (cast.output, cast.data)
    edge = replace(inner, name=outer.name)

    def moved(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(edge if tensor in (outer, inner) else tensor for tensor in tensors)

    kept = (node for node in graph.nodes if node is not cast)
    nodes = tuple(replace(node, inputs=moved(node.inputs), outputs=moved(node.outputs)) for node in kept)
    return replace(graph, nodes=nodes, inputs=moved(graph.inputs), outputs=moved(graph.outputs))
