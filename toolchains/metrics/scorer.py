"""A scorer computes one task's metrics. This module has its interface, and what all scorers share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypedDict

import numpy as np

from toolchains.metrics.assembly import Outputs
from toolchains.metrics.intervals import Array, Estimates


class Picture(NamedTuple):
    """Describes the picture that the model takes as its input."""

    height: int
    width: int
    channels_first: bool = False


@dataclass(frozen=True)
class Clues:
    """Holds the clues from which a model's task is recognised."""

    outputs: Outputs
    """These are the source's outputs for the first few samples, stacked, without their axes of size 1."""
    picture: Picture | None = None
    class_labels: bool = False
    stated: bool = False
    """The recipe names the task, so a scorer accepts outputs that would be too doubtful for a guess."""
    mask_labels: bool = False
    own_task: str | None = None
    """The source's metadata names this task. Unlike the recipe's, it is dropped if the outputs do not suit it."""
    output: str | None = None
    decoder: str | None = None
    keypoints: int | None = None
    anchors: Array | None = None
    token_masks: Sequence[Array] = ()
    """For each sample of a model that reads padded tokens, this marks the real ones."""

    @property
    def candidates(self) -> Outputs:
        return {self.output: self.outputs[self.output]} if self.output else self.outputs


class Truth(Protocol):
    """Gives one sample's labels in the form that a task asks for. A method returns None if there are none."""

    def category(self) -> int | None: ...

    def objects(self, keypoints: int) -> Array | None:
        """Each row has class, left, top, right and bottom, then x, y and visibility, with coordinates from 0 to 1."""

    def mask(self, classes: int) -> Array | None:
        """Gives the class of each of the input's pixels, or -1 for a pixel to leave out."""

    def characters(self) -> list[int] | None:
        """Gives the class of each character in a line of text."""


class Chance(TypedDict):
    metric: str
    value: float


class Facts(TypedDict, total=False):
    """Holds what a scorer observed besides its metrics, for the checks to judge."""

    chance: Chance
    classes: int | None
    only_answer: int
    objects: int
    best_score: float


class Scorer(Protocol):
    task: str
    reads: tuple[str, ...]
    """The scorer's metrics cover these outputs."""
    logits: tuple[str, ...] = ()
    """Those of them whose values an application passes through a sigmoid one by one."""

    def mattering(self, index: int, want: Outputs) -> Outputs:
        """Marks the values that an application reads, in each of a sample's outputs of which it reads only some."""
        return {}

    def add(self, want: Outputs, got: Outputs, truth: Truth) -> float:
        """Takes the source's and the built model's outputs for a sample. Returns their disagreement, from 0 to 1."""

    def estimates(self) -> Estimates: ...

    def facts(self) -> Facts: ...

    def prediction(self, outputs: Outputs) -> Mapping[str, Any]:
        """Says what an application would make of one sample's outputs, such as `classes`, `boxes` or a `mask`."""


def in_unit_range(values: Array) -> bool:
    """Allows a small margin for the rounding of a quantized source."""
    return bool(values.size and values.min() >= -0.02 and values.max() <= 1.02)


def sums_to_one(values: Array, axis: int = -1) -> bool:
    return in_unit_range(values) and bool(np.abs(values.sum(axis) - 1).max() < 0.05)


def integral(values: Array) -> bool:
    return bool(np.array_equal(values, np.round(values)))


def decisive(scores: Array) -> bool:
    """Class scores usually have a clear winner along the last axis. Without one, rounding would pick the answer."""
    second, best = np.moveaxis(np.partition(scores, -2)[..., -2:], -1, 0)
    span = 1 if sums_to_one(scores) else float(scores.max()) - float(scores.min())
    return bool(np.median(best - second) > span / 64)


def chance_level(metric: str, chance: float) -> Facts:
    """Records what the source would score on `metric` if its answers had nothing to do with its inputs."""
    return {"chance": {"metric": f"source_{metric}", "value": chance}}


def chance_of_matching(labels: Counter[int], answers: Mapping[int, int], classes: int, one_sided: float = 0.9) -> float:
    """Computes chance as Cohen's kappa does, so that always answering the commonest class is no achievement.

    If nearly all labels are of one class, even right answers would count as chance, so all classes then count equally.
    """
    total = labels.total()
    if max(labels.values()) > one_sided * total:
        return 1 / classes
    return sum(count * answers.get(label, 0) for label, count in labels.items()) / total**2
