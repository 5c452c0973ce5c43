"""Says what legalizing did, and what it could do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from toolchains.formats.tflite.graph import Graph, Node, Tensor, precision
from toolchains.formats.tflite.loading import REBUILD
from toolchains.formats.tflite.rewrites.parts import Rewrite
from toolchains.placement.legalizing.search import REWRITES, Legalized, legalize
from toolchains.placement.predict import predict
from toolchains.placement.rules import Judge

Placement = dict[str, Any]
_NAMED = 3


def lines(done: Legalized) -> list[str]:
    """Gives the manifest a line for each rewrite, with the nodes' numbers in the model that it was given."""
    by_rewrite: dict[Rewrite, list[Node]] = {}
    for rewrite, node in done.changes:
        by_rewrite.setdefault(rewrite, []).append(node)
    return [f"{rewrite.name}: {_counted(nodes)}: {rewrite.does}" for rewrite, nodes in by_rewrite.items()]


def _counted(nodes: Sequence[Node]) -> str:
    ops = ", ".join(f"{count} {op}" for op, count in Counter(node.op for node in nodes).items())
    places = [node.index for node in nodes if node.index is not None]  # An earlier rewrite has made the others.
    numbers = ", ".join(map(str, places[:_NAMED])) + ", ..." * (len(places) > _NAMED)
    return ops + f" (node{'s' * (len(places) > 1)} {numbers})" * bool(places)


def rehearse(graph: Graph, judge: Judge, placement: Placement) -> tuple[Placement, Placement]:
    """Gives the placement with the rewrite that cures each refusal, and the placement that a build would reach."""
    # At uint8, which `init` gives such a file, the edges are the recipe's choice.
    done = legalize(graph, judge, chosen_types=("input_type", "output_type") * (precision(graph) == "uint8"))
    written = replace(done.graph, tensors=tuple(map(_mended, graph.tensors)), codes=(), weights_outside=False)
    after = predict(written, judge).placement
    left = {node.index for node in written.nodes if judge.gravity([node])}
    exact = {node.index: rewrite.name for rewrite, node in done.changes if node.index not in left}
    fix = 'build it for this target: the exact rewrite "{}" cures this'
    refusals = [
        each | {"fix": fix.format(exact[each["node"]])} if each["node"] in exact else each
        for each in placement["refusals"]
    ]
    staying = [each["reason"] for each in after["errors"]]
    errors = [each if each["reason"] in staying else each | {"fix": REBUILD} for each in placement["errors"]]
    now = offer_inexact(placement | {"refusals": refusals, "errors": errors}, written, judge)
    return now, offer_inexact(after, written, judge) | {"rewrites": lines(done)}


def _mended(tensor: Tensor) -> Tensor:
    """Gives the tensor as the export stage would leave it."""
    return replace(tensor, axis=0) if tensor.rank == 1 else tensor


def offer_inexact(placement: Placement, legal: Graph, judge: Judge) -> Placement:
    """Adds to a refusal's fix the opt-in that would cure it. `legal` has had the exact rewrites."""
    options = [rewrite for rewrite in REWRITES if not rewrite.exact]
    if not any(refusal["op"] in each.ops for refusal in placement["refusals"] for each in options):
        return placement
    changes = legalize(legal, judge, [each.name for each in options]).changes
    offer = '. Or accept some error, with inexact = ["{}"] in [compiler]'
    offers = {node.index: offer.format(rewrite.name) for rewrite, node in changes if not rewrite.exact}
    refusals = [each | {"fix": each["fix"] + offers.get(each["node"], "")} for each in placement["refusals"]]
    return placement | {"refusals": refusals}
