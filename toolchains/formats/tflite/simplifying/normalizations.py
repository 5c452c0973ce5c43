"""Makes a normalization work in integers, where some of its rows are hundreds of times larger than others.

Squaring doubles the bits that such rows need, and a transformer has them. But a normalization gives the same result for
any positive multiple of a row, so each row is first divided by the root of its largest value.
"""

from collections.abc import Iterator
from dataclasses import replace

from toolchains.formats.tflite.graph import Graph, Node, Tensor
from toolchains.formats.tflite.rewrites.parts import Nodes, array
from toolchains.formats.tflite.rewrites.wiring import Wiring, substituted

_LEAST_PEAK = 1e-2
"""A smaller row is scaled as if it had this size, since the inverse root of zero has no place in a range."""


def _found(graph: Graph) -> Iterator[tuple[Tensor, list[int]]]:
    """Finds each x that only x * rsqrt(mean(x * x) + epsilon) reads. Gives it with the axes of the mean."""
    wiring = Wiring(graph)
    for root in (node for node in graph.nodes if node.op == "RSQRT"):
        shifted, product = wiring.maker(root.data, "ADD"), wiring.only_reader(root.output)
        computed = [each for each in shifted.inputs if not each.constant] if shifted else [root.data]
        mean = wiring.maker(computed[0], "MEAN") if len(computed) == 1 else None
        square = wiring.maker(mean.data, "MUL") if mean and mean.output.rank == mean.data.rank else None
        if not (mean and square and product and product.op == "MUL" and square.inputs[0] is square.inputs[1]):
            continue
        alone = all(wiring.only_reader(each) for each in (square.output, mean.output, root.data))
        if alone and set(wiring.readers[square.data]) == {square, product} and mean.input(1).constant:
            yield square.data, array(mean.input(1)).ravel().tolist()


def steadied(graph: Graph) -> tuple[Graph, int]:
    """Gives the new graph, and the number of normalizations that it changed. Their epsilon then counts differently."""
    axes, nodes, scaled = dict(_found(graph)), list[Node](), dict[Tensor, Tensor]()
    for node in graph.nodes:
        for given in (each for each in node.inputs if each in axes and each not in scaled):
            more = Nodes()
            peaks = more.compute(
                "MAXIMUM", more.reduce("REDUCE_MAX", more.compute("ABS", given), axes[given]), _LEAST_PEAK
            )
            scaled[given] = more.compute("MUL", given, more.compute("RSQRT", peaks))
            nodes += more
        nodes += substituted([node], {each: scaled[each] for each in node.inputs if each in scaled})
    return replace(graph, nodes=tuple(nodes)), len(axes)
