"""Tries the usual scalings on labelled samples, and takes one only if it clearly beats the others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from buildsys.drafting.draft import toml
from buildsys.drafting.probe import Probe
from toolchains.driver import Model
from toolchains.errors import Mistake, ToolFailure
from toolchains.samples.select import Selection
from toolchains.steps.samples import USUAL_SCALINGS

_ROUNDS = (48, 400)
"""A few samples show most scalings to be wrong. Only those that are left are tried on many."""
_MOST_VALUES = 50_000_000
"""The inputs and outputs of a round are stored, so a model with large ones gets fewer samples."""


@dataclass(frozen=True, eq=False)
class Scaling:
    mean: float | list[float]
    std: float | list[float]
    meaning: str
    bgr: bool = False
    twin_of: "Scaling | None" = None
    """The scaling that differs from this one only in being for RGB."""

    @property
    def keys(self) -> dict[str, Any]:
        return {"mean": self.mean, "std": self.std} | ({"color": "bgr"} if self.bgr else {})

    def __str__(self) -> str:
        return ", ".join(f"{key} = {toml(value)}" for key, value in self.keys.items())


_CAFFE = Scaling([103.939, 116.779, 123.68], 1, "Caffe's, as for Keras's ResNet50 and VGG", bgr=True)


def candidates(channels: int, color: object) -> list[Scaling]:
    """`color` is the order of channels, if the user has stated it."""
    usual = [Scaling(*each) for each in USUAL_SCALINGS]
    if channels != 3:
        return [each for each in usual if not isinstance(each.mean, list)]
    if color:
        return [*usual, _CAFFE] if color == "bgr" else usual
    return [
        *usual,
        _CAFFE,
        *(replace(each, meaning=f"{each.meaning}, in BGR", bgr=True, twin_of=each) for each in usual),
    ]


@dataclass(frozen=True)
class Trial:
    summary: str = ""
    """What was measured, in a sentence."""
    winner: Scaling | None = None
    scores: Mapping[Scaling, float] = field(default_factory=dict)
    """Of the scalings that may still be the right one."""

    def offered(self, every: Sequence[Scaling]) -> list[Scaling]:
        """The scalings for the user to choose from."""
        return list(self.scores) or [each for each in every if not each.twin_of]

    def score_of(self, scaling: Scaling) -> str:
        return f" (scored {self.scores[scaling]:.3f})" if self.scores else ""


def try_out(
    probe: Probe,
    exported: Model,
    selections: Sequence[Selection],
    every: Sequence[Scaling],
    fixed: Mapping[str, object],
) -> Trial:
    """Uses the first selection that has labels. `fixed` are the other keys of [preprocess]."""
    values = sum(math.prod(each["shape"]) for each in (*exported.inputs, *exported.outputs))
    limits = [min(limit, max(_ROUNDS[0], 2 * _MOST_VALUES // values)) for limit in _ROUNDS]

    def rank(selection: Selection, limit: int, scalings: Sequence[Scaling]) -> Mapping[str, Any] | None:
        return probe.rank(exported, replace(selection, limit=limit), [{**each.keys, **fixed} for each in scalings])

    try:
        for selection in selections:
            if ranking := rank(selection, limits[0], every):
                left = [each for each, beaten in zip(every, ranking["beaten"], strict=True) if not beaten]
                if len(left) > 1 and limits[1] > limits[0] and (again := rank(selection, limits[1], left)):
                    return _judged(again, left)
                return _judged(ranking, every)
    except (Mistake, ToolFailure) as error:
        return Trial(f"The usual scalings could not be tried: {str(error).splitlines()[0].rstrip('.')}")
    return Trial()


def _judged(ranking: Mapping[str, Any], tried: Sequence[Scaling]) -> Trial:
    """RGB is the default, so it need not clearly beat the same scaling in BGR. BGR must clearly beat RGB."""
    scores, best = dict(zip(tried, ranking["scores"], strict=True)), tried[ranking["best"]]
    order = sorted(tried, key=scores.__getitem__, reverse=True)
    left = [each for each in order if not ranking["beaten"][tried.index(each)]]
    measured = f"{ranking['metric']} of {scores[best]:.3f} on {ranking['samples']} labelled samples"
    if not ranking["skilled"]:
        return Trial(f"No usual scaling is surely far above chance: the best has a {measured}")
    if rivals := [each for each in left if each is not best and each.twin_of is not best]:
        summary = f"No scaling clearly won: the best has a {measured}, and another {scores[rivals[0]]:.3f}"
        return Trial(summary, scores={each: scores[each] for each in left})
    return Trial(f"It has a {measured}; the next best of the usual scalings has {scores[order[1]]:.3f}", best)
