"""What a runtime or an accelerator has against a model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

EFFECTS = ("warning", "cpu", "no-delegate", "wrong", "no-load")
"""Mildest first: a note; the node runs on the CPU; every node does; its numbers are wrong; the model does not run."""


@dataclass(frozen=True)
class Objection:
    effect: str
    reason: str
    fix: str
    source: str
    verbatim: bool = True
    """The reason is in the runtime's own words."""


def gravity(objections: Iterable[Objection]) -> int:
    """Of the worst. 0 if the node runs on the accelerator."""
    return max((EFFECTS.index(each.effect) for each in objections), default=0)


def fatal(objection: Objection) -> bool:
    return objection.effect in ("no-delegate", "wrong", "no-load")
