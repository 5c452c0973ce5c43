"""Applies a recipe's limits, and the default ones, to what was measured. Measurements are cached; this never is."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from buildsys.project.limits import CheckName
from buildsys.verdict import advice
from buildsys.verdict.findings import PLACEMENT, Build, Finding, of_accuracy

# By task, with its headline first. docs/validating.md has the measurements that they were chosen by.
DEFAULTS: dict[str, dict[str, float]] = {
    "classification": {"min_top1_agreement": 0.8},
    "detection": {"min_detection_agreement": 0.8},
    "pose": {"min_oks_agreement": 0.7, "min_detection_agreement": 0.8},
    "segmentation": {"min_pixel_agreement": 0.85, "min_foreground_agreement": 0.5},
    "embedding": {"min_embedding_cosine": 0.95},
}
_WHEN_IN_DOUBT = {"classification": {"min_score_sqnr_db": 10.0}}
"""For when the samples do not prove the headline's default: a rate needs hundreds, and this only a handful."""
_ANY_TASK = {"min_sqnr_db": 10.0}
_ANY_NPU = {"min_mac_share": 0.5}


class Limit(NamedTuple):
    name: str
    bound: float
    waiver: CheckName | None = None
    """Only a default has one."""

    @property
    def metric(self) -> str:
        return self.name[4:]

    def missed_by(self, value: float) -> bool:
        return value < self.bound if self.name.startswith("min_") else value > self.bound


def limits_in(manifest: Mapping[str, Any]) -> list[Limit]:
    return [Limit(name, bound) for name, bound in manifest["limits"].items()]


def headline(build: Build) -> str | None:
    """The metric that says most about the task, whether or not it could be measured."""
    model = build.model
    if model.measurement.task in DEFAULTS:
        return next(iter(DEFAULTS[model.measurement.task]))[4:]
    if model.measurement.task == "generic":
        return "sqnr_db"
    if model.measurement.task:
        return next(iter(model.measurement.observed.get("own_metrics", ())), None)
    reported = (name for name in model.metrics if name not in build.outcomes["compile"].model.metrics)
    return next((name for name in reported if model.measurement.measured_on and build.value(name) is not None), None)


def _accuracy_defaults(build: Build) -> dict[str, float]:
    if not (task := build.model.measurement.task):
        return {}
    found = {name: bound for name, bound in DEFAULTS.get(task, {}).items() if build.value(name[4:]) is not None}
    if not found:
        return _ANY_TASK
    first, bound = next(iter(found.items()))
    if first not in build.planned.limits.stated and (build.interval(first[4:]).get("low") or 0) < bound:
        found |= _WHEN_IN_DOUBT.get(task, {})
    return found | _ANY_TASK if build.model.measurement.observed.get("unread") else found


def _has_npu(build: Build) -> bool:
    target = build.planned.target
    compiled = build.model.placement.evidence == "compiler" or target.profile.compiled_op
    return bool(compiled or target.accelerator.get("name"))


def in_force(build: Build) -> list[Limit]:
    """A default is in force where its metric was measured, unless the recipe sets that limit or waives it."""
    stated, waived = build.planned.limits.stated, build.planned.limits.waive
    defaults = [Limit(name, bound, "default-accuracy") for name, bound in _accuracy_defaults(build).items()]
    defaults += [Limit(name, bound, "npu-share") for name, bound in _ANY_NPU.items() if _has_npu(build)]
    kept = (each for each in defaults if each.name not in stated and each.waiver not in waived)
    return [
        *(Limit(name, bound) for name, bound in stated.items()),
        *(each for each in kept if build.value(each.metric) is not None),
    ]


def findings(build: Build) -> Iterator[Finding]:
    for limit in in_force(build):
        metric, value = limit.metric, build.value(limit.metric)
        if value is None:
            fix = f"Fix: remove the limit, or {advice.cure(build, metric)}"
            yield Finding(None, True, f"{limit.name} is set, but {metric} was not measured.\n{fix}", of_accuracy=False)
        elif limit.missed_by(value):
            yield _missed(build, limit, value)
        elif metric == "latency_ms" and (count := build.model.placement.cpu_ops):
            yield Finding(None, False, f"latency_ms leaves out the time of the {count} operators on the CPU")


def _missed(build: Build, limit: Limit, value: float) -> Finding:
    """A recipe's limit means what it says. A default is ours, so it fails only what the samples prove."""
    interval, side = build.interval(limit.metric), "below" if limit.name.startswith("min_") else "above"
    whose = "the default " if limit.waiver else ""
    message = f"{limit.metric} is {_shown(value)}, {side} {whose}{limit.name} = {_shown(limit.bound)}"
    if interval.get("high") is not None:
        message += f" (95% interval {interval['low']:.3g} to {interval['high']:.3g}, on {interval['samples']} samples)"
        if limit.waiver and not limit.missed_by(interval["high"]):
            fix = "Fix: give more samples as files in [validate]"
            return Finding(limit.waiver, False, f"{message}, but that may be chance.\n{fix}")
    message += f"\n{_advice(build, limit.metric)}"
    return Finding(limit.waiver, True, message, of_accuracy=of_accuracy(limit.metric))


def _shown(number: float) -> str:
    return str(number) if isinstance(number, int) else f"{number:.6g}"


def _advice(build: Build, metric: str) -> str:
    if metric in PLACEMENT:
        return advice.for_placement(build.planned, build.model)
    if not of_accuracy(metric):
        return advice.for_cost(build.planned, metric)
    if metric.endswith("samples"):
        return "Fix: change files or limit in [validate]"
    if metric in ("sqnr_db", "cosine") and len(outputs := build.model.measurement.observed.get("outputs", {})) > 1:
        each = build.model.metrics["outputs"]
        worst = min((name for name in outputs if not outputs[name]["silent"]), key=lambda name: each[name][metric])
        return f'The worst output is "{worst}".\n{advice.for_accuracy(build)}'
    return advice.for_accuracy(build)
