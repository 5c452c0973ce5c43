"""What the metrics of every task have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from toolchains.metrics.assembly import Outputs
from toolchains.metrics.intervals import Array, Estimates


class Picture(NamedTuple):
    """The model's input."""

    height: int
    width: int
    channels_first: bool = False


@dataclass(frozen=True)
class Glimpse:
    """What is known when a task is chosen."""

    outputs: Outputs
    """The source's for the first few samples, stacked, without their axes of size 1."""
    picture: Picture | None = None
    class_labels: bool = False
    stated: bool = False
    """The recipe names the task, so what is only likely will do."""
    output: str | None = None
    decoder: str | None = None
    keypoints: int | None = None
    anchors: Array | None = None

    @property
    def candidates(self) -> Outputs:
        return {self.output: self.outputs[self.output]} if self.output else self.outputs


class Truth(Protocol):
    """One sample's labels, in whichever form a task asks for; None where it has none."""

    def category(self) -> int | None: ...

    def objects(self, keypoints: int) -> Array | None:
        """Rows of class, left, top, right, bottom, then x, y and visibility; as shares of the input's size."""

    def mask(self, classes: int) -> Array | None:
        """A class for each of the input's pixels, or -1."""


class Scorer(Protocol):
    task: str
    reads: tuple[str, ...]
    """The outputs that its metrics speak for."""

    def add(self, want: Outputs, got: Outputs, truth: Truth) -> float:
        """Gives how badly the two disagree on this sample, from 0 to 1."""

    def estimates(self) -> Estimates: ...

    def facts(self) -> Mapping[str, Any]:
        """What the checks may want to know."""

    def prediction(self, outputs: Outputs) -> Mapping[str, Any]:
        """What an application would make of one sample's outputs: `classes`, `boxes`, `keypoints` or a `mask`."""


def in_unit_range(values: Array) -> bool:
    """Give or take what a quantized source's rounding adds."""
    return bool(values.size and values.min() >= -0.02 and values.max() <= 1.02)


def sums_to_one(values: Array, axis: int = -1) -> bool:
    return in_unit_range(values) and bool(np.abs(values.sum(axis) - 1).max() < 0.05)


def whole(values: Array) -> bool:
    return bool(np.array_equal(values, np.round(values)))


def decisive(scores: Array) -> bool:
    """The best along the last axis is mostly well ahead. Else rounding picks it, and they are hardly class scores."""
    second, best = np.moveaxis(np.partition(scores, -2)[..., -2:], -1, 0)
    span = 1 if sums_to_one(scores) else float(scores.max()) - float(scores.min())
    return bool(np.median(best - second) > span / 64)
