"""Applies a recipe's limits, and the default ones, to what was measured. Measurements are cached; this never is."""

from collections.abc import Iterator
from typing import NamedTuple

from buildsys.manifest.document import Manifest
from buildsys.project.recipe import CheckName
from buildsys.verdict import advice
from buildsys.verdict.findings import BuiltVariant, Finding
from toolchains.metrics.table import PLACEMENT, TASKS, is_accuracy

# Each task's headline comes first. docs/validating.md has the measurements by which these were chosen.
DEFAULTS: dict[str, dict[str, float]] = {
    "classification": {"min_top1_agreement": 0.8},
    "detection": {"min_detection_agreement": 0.8, "min_mask_agreement": 0.8},
    "pose": {"min_oks_agreement": 0.7, "min_detection_agreement": 0.8},
    "segmentation": {"min_pixel_agreement": 0.85, "min_foreground_agreement": 0.5},
    "text": {"min_character_agreement": 0.9},
    "embedding": {"min_embedding_cosine": 0.95},
}
_WHEN_IN_DOUBT = {"classification": {"min_score_sqnr_db": 10.0}}
"""These apply when the samples are too few to prove the headline's default. A rate needs hundreds, and SQNR a few."""
_ANY_TASK = {"min_sqnr_db": 10.0}
_ANY_NPU = {"min_mac_share": 0.5}


class Limit(NamedTuple):
    name: str
    bound: float
    waiver: CheckName | None = None
    """A default limit can be waived by this name. A recipe's own limit has none."""

    @property
    def metric(self) -> str:
        return self.name[4:]


class Judged(NamedTuple):
    limit: Limit
    value: float | None
    missed: bool
    """This is False if the metric was not measured."""

    @property
    def statement(self) -> str:
        """Says how the limit was missed."""
        limit, whose = self.limit, "the default " if self.limit.waiver else ""
        side = "below" if limit.name.startswith("min_") else "above"
        return f"{limit.metric} is {_shown(self.value)}, {side} {whose}{limit.name} = {_shown(limit.bound)}"


def judge(limit: Limit, value: float | None) -> Judged:
    """Holds a value to a limit. A build, a run on a board, `tune` and the report all judge through this function."""
    missed = value is not None and (value < limit.bound if limit.name.startswith("min_") else value > limit.bound)
    return Judged(limit, value, missed)


def judged_in(manifest: Manifest) -> list[Judged]:
    return [judge(Limit(name, bound), manifest.value(name[4:])) for name, bound in manifest.limits.items()]


def headline(build: BuiltVariant) -> str | None:
    """The metric that says most about the task, whether or not it could be measured."""
    if build.task in TASKS:
        return TASKS[build.task].against_source.metric
    if build.task == "generic":
        return "sqnr_db"
    if build.task:
        return next(iter(build.observed.get("own_metrics", ())), None)
    reported = (name for name in build.model.metrics if name not in build.models["compile"].metrics)
    measured = build.model.measurement.measured_on
    return next((name for name in reported if measured and build.value(name) is not None), None)


def _accuracy_defaults(build: BuiltVariant) -> dict[str, float]:
    if not (task := build.task):
        return {}
    found = {name: bound for name, bound in DEFAULTS.get(task, {}).items() if build.value(name[4:]) is not None}
    if not found:
        return _ANY_TASK
    first, bound = next(iter(found.items()))
    interval = build.interval(first[4:])
    if first not in build.planned.limits.stated and ((interval and interval.low) or 0) < bound:
        found |= _WHEN_IN_DOUBT.get(task, {})
    return found | _ANY_TASK if build.observed.get("unread") else found


def _has_npu(build: BuiltVariant) -> bool:
    target = build.planned.target
    compiled = build.placement.evidence == "compiler" or target.profile.compiled_op
    return bool(compiled or target.accelerator.get("name"))


def in_force(build: BuiltVariant) -> list[Limit]:
    """A default is in force where its metric was measured, unless the recipe sets that limit or waives it."""
    stated, waived = build.planned.limits.stated, build.planned.limits.waive
    defaults = [Limit(name, bound, "default-accuracy") for name, bound in _accuracy_defaults(build).items()]
    defaults += [Limit(name, bound, "npu-share") for name, bound in _ANY_NPU.items() if _has_npu(build)]
    kept = (each for each in defaults if each.name not in stated and each.waiver not in waived)
    return [
        *(Limit(name, bound) for name, bound in stated.items()),
        *(each for each in kept if build.value(each.metric) is not None),
    ]


def findings(build: BuiltVariant) -> Iterator[Finding]:
    for limit in in_force(build):
        metric, judged = limit.metric, judge(limit, build.value(limit.metric))
        if judged.value is None:
            fix = f"Fix: remove the limit, or {advice.for_unmeasured(build, metric)}"
            yield Finding(None, True, f"{limit.name} is set, but {metric} was not measured.\n{fix}", of_accuracy=False)
        elif judged.missed:
            yield _missed(build, judged)
        elif metric == "latency_ms" and (count := build.placement.cpu_ops):
            yield Finding(None, False, f"latency_ms leaves out the time of the {count} operators on the CPU")


def _missed(build: BuiltVariant, judged: Judged) -> Finding:
    """A recipe's limit means what it says. A default is ours, so it fails only what the samples prove."""
    limit, message, interval = judged.limit, judged.statement, build.interval(judged.limit.metric)
    if interval and interval.high is not None:
        message += f" (95% interval {interval.low:.3g} to {interval.high:.3g}, on {interval.samples} samples)"
        if limit.waiver and not judge(limit, interval.high).missed:
            fix = "Fix: give more samples as files in [validate]"
            return Finding(limit.waiver, False, f"{message}, but that may be chance.\n{fix}")
    message += f"\n{_advice(build, limit)}"
    return Finding(limit.waiver, True, message, of_accuracy=is_accuracy(limit.metric))


def _shown(number: float | None) -> str:
    return str(number) if isinstance(number, int) else f"{number:.6g}"


def _advice(build: BuiltVariant, limit: Limit) -> str:
    metric, ruined = limit.metric, bool(limit.waiver)  # The defaults are low.
    if metric in PLACEMENT:
        return advice.for_placement(build)
    if not is_accuracy(metric):
        return advice.for_cost(build.planned, metric)
    if metric.endswith("samples"):
        return "Fix: change files or limit in [validate]"
    if metric in ("sqnr_db", "cosine") and len(outputs := build.observed.get("outputs", {})) > 1:
        each = build.model.metrics["outputs"]
        worst = min((name for name in outputs if not outputs[name]["silent"]), key=lambda name: each[name][metric])
        return f'The worst output is "{worst}".\n{advice.for_accuracy(build, ruined)}'
    return advice.for_accuracy(build, ruined)
