"""Climbs a converter's ladder of stronger steps, until its model meets a fixed goal on the calibration samples.

Nothing here looks at the clock, at `[validate]` or at held-out samples, so none of them can change the bytes.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from toolchains.action import Product
from toolchains.driver import Job, Model
from toolchains.steps import calibration, samples


class Goal(NamedTuple):
    metric: str
    good: float
    """The climb ends here."""
    fair: Mapping[str, float]
    """No step that needs more bits is taken for a model that reaches all of these."""


GOALS = {
    "classification": Goal("score_sqnr_db", 18, {"score_sqnr_db": 9, "sure_agreement": 0.93}),
    "detection": Goal("map_agreement", 0.95, {"detection_agreement": 0.95, "box_agreement": 0.92}),
    "pose": Goal("oks_agreement", 0.97, {"oks_agreement": 0.93}),
    "segmentation": Goal("foreground_agreement", 0.98, {"foreground_agreement": 0.95}),
    "text": Goal("character_agreement", 0.995, {"character_agreement": 0.99}),
    "embedding": Goal("embedding_cosine", 0.995, {"embedding_cosine": 0.985}),
}
_ANY_TASK = Goal("sqnr_db", 25, {"sqnr_db": 15})
_FOR_ANY_STEP, _FOR_MORE_BITS, _FOR_TWICE_THE_OPERATORS = 0.1, 2.0, 6.0
"""The decibels that a step must gain to be kept, by what it costs on the board."""
_FINEST_BOXES = 0.001


@dataclass(frozen=True)
class Settings:
    """All that decides a quantized model, besides the samples."""

    float_model: Model
    options: Any
    """The converter's own."""
    spans: Sequence[Sequence[float] | None] | None = None
    """If this is set, the ranges leave out what saturates. It has the values of each output that matter."""
    floors: Product | None = None
    """The lowest values that matter in the tensors that were equalized, if the float model cannot say so itself."""
    matched: bool = False
    wide_decoding: bool = False

    def with_whole_ranges(self) -> "Settings | None":
        """Gives the settings whose calibration this one only narrows, so that it need not see the samples again."""
        if self.spans is None or self.options.calibration_method == "percentile":
            return None
        return Settings(self.float_model, self.options.model_copy(update={"calibration_method": "minmax"}))

    def calibration(self, job: Job) -> dict[str, Any]:
        """Gives the options of a worker that finds ranges."""
        return calibration.method(job, self.options) | ({} if self.spans is None else {"output_spans": self.spans})


@dataclass(frozen=True)
class Attempt:
    settings: Settings
    model: Model
    found: Mapping[str, Any]
    """What `assessing.assess` has reported."""

    def changed(self, **changes: Any) -> Settings:
        """Every step leaves out what saturates. Alone that may gain nothing, while a worse fault hides its effect."""
        return replace(self.settings, spans=self.found["spans"], **changes)

    def with_options(self, **options: Any) -> Settings | None:
        """Gives None if the recipe has set one of those keys itself."""
        own = self.settings.options
        return (
            self.changed(options=own.model_copy(update=options)) if own.model_fields_set.isdisjoint(options) else None
        )


@dataclass(frozen=True)
class Step:
    name: str
    change: Callable[[Attempt], Settings | None]
    """Takes the best attempt so far. Gives None if the recipe, the target or the model leaves nothing to change."""
    more_bits: bool = False
    mends: str | None = None
    """It is tried even once the goal is met, if the step of this name has just been kept."""


SATURATE = Step("saturate", Attempt.changed)
RANGES = Step("ranges", lambda best: best.with_options(calibration_method="mmse"))
MATCH = Step(
    "match", lambda best: best.changed(matched=True) if best.settings.options.per_channel else None, mends="ranges"
)
"""Clipping lowers every score, which a goal that goes by their ranks would miss."""


def reading(job: Job, source: Model) -> dict[str, Any]:
    """Gives the options with which `assessing.assess` tells what the outputs mean. They come from the source alone."""
    inputs = samples.preparing_options(job, source)["inputs"]
    outputs = [{"name": each["name"], "shape": each["shape"]} for each in source.outputs]
    pictures = [{key: each[key] for key in ("shape", "layout")} for each in inputs if each["layout"]]
    original = job.after("export").original
    return {"outputs": outputs, "pictures": pictures[:1], "assembly": list(original.assembly), "task": original.task}


def _gain(before: Mapping[str, float], after: Mapping[str, float], metric: str) -> float:
    """Gives decibels. A detector's SQNR is ruled by its empty anchors, so the error of its boxes counts for half."""
    gain = after.get(metric, -math.inf) - before[metric]
    if "box_agreement" not in before:
        return gain
    old, new = (max(1 - each.get("box_agreement", 0), _FINEST_BOXES) for each in (before, after))
    return (gain + 20 * math.log10(old / new)) / 2


def climb(
    job: Job,
    plain: Settings,
    steps: Iterable[Step],
    build: Callable[[Settings], Model],
    assess: Callable[[Model], Mapping[str, Any]],
) -> Attempt:
    """Gives the best attempt. Its model's `quantization` tells what was tried."""

    def attempt(settings: Settings) -> Attempt:
        return Attempt(settings, model := build(settings), assess(model))

    best = first = attempt(plain)
    metrics, goal = first.found["metrics"], GOALS.get(first.found["task"], _ANY_TASK)
    goal = goal if goal.metric in metrics else _ANY_TASK
    # A rate moves by chance on few samples, and a ratio of powers hardly does, so that decides between two attempts.
    progress = goal.metric if goal.metric.endswith("_db") else _ANY_TASK.metric
    if progress not in metrics:
        return first

    def record(name: str, each: Attempt, kept: bool) -> dict[str, Any]:
        value, sqnr = (each.found["metrics"].get(metric) for metric in (goal.metric, progress))
        return {"step": name, "value": value, "sqnr_db": sqnr, "kept": kept}

    tried, costs = [record("plain", first, True)], False
    for step in steps:
        now = best.found["metrics"]
        fair = all(now.get(metric, least) >= least for metric, least in goal.fair.items())
        owed = tried[-1]["kept"] and tried[-1]["step"] == step.mends
        if (now.get(goal.metric, 0) >= goal.good and not owed) or (step.more_bits and fair):
            break
        job.explain(f'to win back accuracy with the step "{step.name}"')
        if (settings := step.change(best)) is None:
            continue
        new = attempt(settings)
        growth = max((new.model.operators.count or 1) / (best.model.operators.count or 1) - 1, 0)
        needed = _FOR_MORE_BITS if step.more_bits else _FOR_ANY_STEP + growth * _FOR_TWICE_THE_OPERATORS
        into_float = "DEQUANTIZE" in set(new.model.operators.kinds) - set(best.model.operators.kinds)
        same_kind = new.model.precision == best.model.precision and not into_float
        kept = _gain(now, new.found["metrics"], progress) >= needed and same_kind
        tried.append(record(step.name, new, kept))
        if kept:
            best, costs = new, costs or needed > _FOR_ANY_STEP
    job.explain("")
    account = {"metric": goal.metric, "goal": goal.good, "attempts": tried}
    quantization = replace(best.model.quantization, escalation=account, plain=first.model if costs else None)
    return replace(best, model=replace(best.model, quantization=quantization))
