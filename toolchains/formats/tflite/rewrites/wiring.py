"""Who writes and who reads each tensor, and the edits that touch a whole graph."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from toolchains.formats.tflite.graph import Graph, Node, Tensor
from toolchains.formats.tflite.rewrites.parts import alike, integers


class Wiring:
    def __init__(self, graph: Graph) -> None:
        self.makers = {tensor: node for node in graph.nodes for tensor in node.outputs}
        self.readers: dict[Tensor, list[Node | None]] = defaultdict(list)
        """An output of the model is also read by None."""
        for node in graph.nodes:
            for tensor in dict.fromkeys(node.inputs):
                self.readers[tensor].append(node)
        for tensor in graph.outputs:
            self.readers[tensor].append(None)

    def maker(self, tensor: Tensor, *ops: str) -> Node | None:
        """Gives the node that writes the tensor, if it is of one of those kinds and applies no activation."""
        node = self.makers.get(tensor)
        return node if node and node.op in ops and not node.option("fused_activation_function") else None

    def only_reader(self, tensor: Tensor) -> Node | None:
        return self.readers[tensor][0] if len(self.readers[tensor]) == 1 else None


def substituted(nodes: Iterable[Node], tensors: Mapping[Tensor, Tensor]) -> tuple[Node, ...]:
    def swapped(side: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(tensors.get(each, each) for each in side)

    return tuple(replace(node, inputs=swapped(node.inputs), outputs=swapped(node.outputs)) for node in nodes)


def rewritten(graph: Graph, rewrite: Callable[[Node], Sequence[Node] | None]) -> Graph:
    """Puts in each node's place what `rewrite` gives for it, if anything, and drops what is no longer needed."""
    return pruned(replace(graph, nodes=tuple(each for node in graph.nodes for each in rewrite(node) or [node])))


def pruned(graph: Graph) -> Graph:
    """Joins each chain of RESHAPE nodes, and drops those that change nothing and the nodes that nothing reads."""
    nodes, same, before = [], dict[Tensor, Tensor](), dict[Tensor, Tensor]()
    for node in graph.nodes:
        if not same.keys().isdisjoint(node.inputs):
            (node,) = substituted([node], same)
        if node.op == "RESHAPE" and not node.dynamic and alike(node.data, node.output) and node.output.size > 0:
            given = before[node.output] = before.get(node.data, node.data)
            if given.shape == node.output.shape and node.output not in graph.outputs:
                same[node.output] = given
                continue
            if given is not node.data:
                node = replace(node, inputs=(given, integers("shape", node.output.shape)))
        nodes.append(node)
    return replace(graph, nodes=tuple(still_needed(graph, nodes))[::-1])


def still_needed(graph: Graph, nodes: Sequence[Node]) -> Iterator[Node]:
    """Gives the nodes, last first, but for those that nothing reads now. XNNPACK up to 2.10 crashes on these."""
    read = set(graph.outputs)
    computed = {*graph.inputs, *(each for node in nodes for each in node.outputs)}
    for node in reversed(nodes):
        stateful = any(not each.constant and each not in computed for each in node.inputs)
        may_have_effects = stateful or node.custom or node.op in ("IF", "WHILE") or not node.outputs
        if may_have_effects or read.intersection(node.outputs):
            read.update(node.inputs)
            yield node
