"""Chooses a factor for each channel, so that all the channels of a tensor fill the one range that they share.

The layer that writes a channel divides it by its factor, and the layers that read it multiply it again, so the float
model computes what it did. An activation of the form x * gate(x) keeps x scaled, and its gate reads a restored copy.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from toolchains.dataflow import saturation
from toolchains.dataflow.channels import Channels
from toolchains.dataflow.graph import Array, Dataflow, Key, Operation
from toolchains.dataflow.saturation import EVERYTHING, Span

SAMPLES = 100
"""The channels are measured on this many."""
_FEWEST_VALUES = 1000
"""With fewer values in each channel, its range on other samples is unknown, and scaling it up would clip it."""
_LEAST_FACTOR = 1 / 128
_HEADROOM = 1.25
"""A channel may be this much larger on other samples."""
_POWERS, _GROWTHS = (0.25, 0.5, 0.75, 1), (1, 0.5, 2, 4, 16)
_SHORTER_SIDES, _ROUNDS = (0, 0.125, 0.25, 0.5, 1), 2
_MEAN = 0.25
"""Balanced rounding cancels most of the error that weights add to their inputs' means. This share is left."""
_WORTH_A_CHANGE, _WORTH_AN_OPERATOR = 1e-4, 1e-3
"""The noise that a region must spare the layers that read it, as a share of the variance of their results."""


@dataclass
class Region:
    """Tensors that must have the same factors."""

    tensors: list[Key] = field(default_factory=list)
    layers: list[Operation] = field(default_factory=list)
    """The layers that read them."""
    gates: list[Operation] = field(default_factory=list)
    """The operators that must read a restored copy."""
    rounded_before: dict[Key, list[Key]] = field(default_factory=dict)
    """For each of the tensors, those whose rounding its values have been through."""
    ceilings: dict[Key, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Equalized:
    factors: Mapping[Key, Array]
    gates: frozenset[Operation]
    floors: Mapping[Key, float]
    """For each scaled tensor that has gates, the value below which they are shut in every channel."""
    spared: float
    """The noise that all this is estimated to spare, as a share of the variance. It is 0 if nothing changes."""

    def account(self, added: int) -> str:
        """Gives the manifest's line, for a result that has so many more operators."""
        cost = f", which adds {added} operator{'s' * (added > 1)}" * (added > 0)
        return f"evened out the channels of {len(self.factors)} tensors{cost}"


def regions(flow: Dataflow) -> list[Region]:
    """Gives the regions that only layers write, and that only layers and gates read."""
    leaders: dict[Key, Key] = {}

    def leader(tensor: Key) -> Key:
        while (above := leaders.setdefault(tensor, tensor)) != tensor:
            tensor = above
        return tensor

    gates = {head for each in flow.operations for head in _gate_heads(flow, each)}
    pinned = {*flow.inputs, *flow.outputs}
    for each in flow.operations:
        tied = (*_carried(flow, each), *each.outputs)
        if each.role == "layer":
            pinned.update(each.outputs if each in gates else ())
        elif each in gates and each.role != "gated":
            pinned.update(each.outputs)
        elif len(tied) > len(each.outputs):
            pinned.update(set(each.inputs) - set(tied))
            for tensor in tied:
                leaders[leader(tensor)] = leader(tied[0])
        else:
            pinned.update((*each.inputs, *each.outputs))

    found: dict[Key, Region] = defaultdict(Region)
    for maker, tensor in ((each, tensor) for each in flow.operations for tensor in each.outputs):
        region = found[leader(tensor)]
        earlier = (each for given in _carried(flow, maker) for each in region.rounded_before.get(given, ()))
        region.rounded_before[tensor] = [*dict.fromkeys(earlier), *[tensor] * (not maker.moves)]
        region.tensors.append(tensor)
        region.ceilings |= {tensor: maker.ceiling} if maker.ceiling else {}
        region.layers += (each for each in flow.readers[tensor] if each.role == "layer")
        region.gates += (each for each in flow.readers[tensor] if each in gates)
    fixed = {leader(tensor) for tensor in pinned}
    return [region for key, region in found.items() if key not in fixed and region.layers]


def _carried(flow: Dataflow, operation: Operation) -> tuple[Key, ...]:
    """Gives the inputs whose factors the result has."""
    if operation.role != "product":
        return operation.inputs if operation.role in ("carrier", "gated") else ()
    first, second = operation.inputs
    if first == second:
        return ()
    if len(operation.fills) == 1:
        return (operation.inputs[operation.fills[0]],)
    return tuple(each for each, gate in ((first, second), (second, first)) if gate in flow.curves_of(each))


def _gate_heads(flow: Dataflow, operation: Operation) -> Iterator[Operation]:
    """If the operation is x times a gate of x, gives the operators by which that gate reads x."""
    if operation.role == "gated":
        yield operation
    elif operation.role == "product" and len(operation.fills) == 2:
        for root in _carried(flow, operation):
            gate = operation.inputs[operation.inputs[0] == root]
            for each in flow.readers[root]:
                if each.function and set(each.inputs) == {root} and gate in flow.curves_of(each.outputs[0]):
                    yield each


def to_measure(flow: Dataflow) -> list[Key]:
    """Gives the tensors of which `equalize` needs the channels."""
    found = (tensor for region in regions(flow) for tensor in (*region.tensors, *(e.outputs[0] for e in region.layers)))
    return list(dict.fromkeys(found))


def equalize(flow: Dataflow, seen: Mapping[Key, Channels]) -> Equalized:
    spans, factors, gates, floors, total = saturation.spans(flow), dict[Key, Array](), set(), {}, 0.0
    for region in regions(flow):
        chosen, spared = _factors(region, seen, spans)
        if spared <= (_WORTH_AN_OPERATOR if region.gates else _WORTH_A_CHANGE):
            continue
        total += spared
        factors |= dict.fromkeys(region.tensors, chosen)
        gates.update(region.gates)
        for tensor in (each.inputs[0] for each in region.gates):
            shut = spans.get(tensor, EVERYTHING)[0]
            if (seen[tensor].low < shut).any():
                floors[tensor] = float((np.maximum(seen[tensor].low * _HEADROOM, shut) / chosen).min())
    return Equalized(factors, frozenset(gates), floors, total)


def _factors(region: Region, seen: Mapping[Key, Channels], spans: Mapping[Key, Span]) -> tuple[Array, float]:
    """Searches for the factors with the least estimated noise. Gives them, and the noise that they spare."""
    results = (layer.outputs[0] for layer in region.layers)
    measured = all(seen[tensor].finite for tensor in (*region.tensors, *results))
    if not measured or max(seen[tensor].count for tensor in region.tensors) < _FEWEST_VALUES:
        return np.ones(1), 0
    ends = {}
    for tensor in region.tensors:
        lows, highs = (np.clip(end, *spans.get(tensor, EVERYTHING)) for end in (seen[tensor].low, seen[tensor].high))
        ends[tensor] = np.array([-np.minimum(lows, 0), np.maximum(highs, 0)])

    sizes = np.concatenate(list(ends.values()))
    # A RELU6 would cut off a channel that was scaled beyond 6.
    least = np.max([seen[tensor].high / top for tensor, top in region.ceilings.items()] or [0.0], 0)

    def factors(reaches: Array, power: float) -> Array:
        shares = (sizes / reaches[:, None]).max(0)
        shares = np.clip(shares * _HEADROOM / max(shares.max(), 1e-30), _LEAST_FACTOR, 1) ** power
        # A channel that was always zero tells nothing of its size.
        return np.where(sizes.any(0), np.maximum(shares, np.minimum(least * _HEADROOM, 1)), 1).astype(np.float32)

    def noise(chosen: Array) -> float:
        return sum(_noise(layer, region, ends, seen, chosen) for layer in region.layers)

    # A tensor's shorter side often has to grow, or its small channels could not. After that, each side is tried alone.
    sides = sizes.max(1) + 1e-30
    longer = sides.reshape(-1, 2).max(1).repeat(2)
    starts = ((np.maximum(sides, longer * share), power) for share in _SHORTER_SIDES for power in _POWERS)
    reaches, power = min(starts, key=lambda each: noise(factors(*each)))
    for side in np.tile(np.flatnonzero(sizes.any(1)), _ROUNDS):
        tried = (np.where(np.arange(len(reaches)) == side, reaches * each, reaches) for each in _GROWTHS)
        reaches = min(tried, key=lambda each: noise(factors(each, power)))
    best = factors(reaches, power)
    return best, noise(np.ones_like(best)) - noise(best)


def _noise(
    layer: Operation, region: Region, ends: Mapping[Key, Array], seen: Mapping[Key, Channels], factors: Array
) -> float:
    """Estimates what rounding adds to a typical result of the layer, as a share of that result's variance."""
    assert layer.weights
    given, spread = seen[layer.inputs[0]], seen[layer.outputs[0]].variance
    errors = np.zeros(len(factors))
    for tensor in region.rounded_before[layer.inputs[0]]:
        step = (ends[tensor] / factors).max(1).sum() / 255
        # A gate on the way weakens a channel's errors as much as its values.
        errors += np.square(step * factors) / 12 * np.minimum(given.power / (seen[tensor].power + 1e-30), 1)
    if layer.weights.depthwise:
        added = layer.weights.energy * errors
    else:  # A row of weights has one scale, so what the activations gain, its smaller weights lose.
        steps = (layer.weights.peaks * factors).max(1) / 127
        power = ((given.variance + _MEAN * given.mean**2) / factors**2).sum() * layer.weights.taps
        added = layer.weights.energy @ errors + steps**2 / 12 * power
    return float(np.mean(added / (spread + 0.01 * spread.mean() + 1e-30)))
