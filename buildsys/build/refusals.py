"""Tells which layer of the source each operator on the CPU was made from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from buildsys.project.variants import PlannedVariant
from buildsys.verdict import cuts
from toolchains.driver import Job, Model
from toolchains.formats.layers import Layer, find, from_on, shown
from toolchains.formats.tflite.graph import CASTS
from toolchains.steps.layers import listed


def traced(job: Job, planned: PlannedVariant, compiled: Model) -> Model:
    """Gives each refusal its `layer`. The fix of one that comes after all weighted layers gets a line to cut it off."""
    exported, refusals = job.after("export"), compiled.placement.refusals
    if not refusals or not (layers := listed(job, exported)):
        return compiled
    places = find(layers, list(map(_name, refusals)))
    needed = _before_weighted(layers)
    last = {place for place in places if place is not None and place not in needed}
    outputs = cuts.outputs_without(layers, from_on(layers, last), exported)
    real = all(layer["real"] for layer in layers if set(outputs).intersection(layer["writes"]))
    setting = cuts.line(planned, exported, outputs) if real and needed else None

    def told(refusal: Mapping[str, Any], place: int | None) -> Mapping[str, Any]:
        if place is None:
            return refusal
        fix = refusal.get("fix")
        if setting and place in last:
            fix = f"{setting}, and do the rest in your application" + (f"; or {fix}" if fix else "")
        return {**refusal, "layer": shown(layers[place]), "fix": fix}

    return replace(compiled, placement=replace(compiled.placement, refusals=tuple(map(told, refusals, places))))


def _name(refusal: Mapping[str, Any]) -> str:
    """Gives none for a cast, or for what a setting cures, since those are of the tool's own making."""
    own = refusal["op"] in CASTS or cuts.names_setting(refusal.get("fix"))
    return "" if own else refusal.get("output") or refusal.get("name") or ""


def _before_weighted(layers: Sequence[Layer]) -> set[int]:
    """Gives the places of the weighted layers, and of all that those depend on."""
    places, read = set(), set[str]()
    for place, layer in reversed(list(enumerate(layers))):
        if layer["weighted"] or read.intersection(layer["writes"]):
            places.add(place)
            read.update(layer["reads"])
    return places
