"""Applies a recipe's limits to what was measured. Measurements are cached; this never is."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from buildsys.project.recipe import Limits
from buildsys.project.variants import PlannedVariant
from toolchains.driver import Model
from toolchains.precisions import satisfies

_PLACEMENT = ("cpu_ops", "partitions")
_MOST_SHOWN = 4


def stated(planned: PlannedVariant) -> dict[str, float]:
    return {name: limit for name in Limits.model_fields if (limit := getattr(planned.limits, name)) is not None}


def failures(planned: PlannedVariant, model: Model) -> Iterator[str]:
    verdict = "the target's runtime cannot load the model" if model.placement.loads is False else None
    for error in model.placement.errors:
        yield f"{verdict or 'the model will not work on the target'}: {error['reason']}\nFix: {error['fix']}"
    if verdict and not model.placement.errors:
        yield verdict
    if count := model.metrics.get("nonfinite_values"):
        yield f"{count} output values are NaN or infinite.\nFix: check mean and std in [preprocess], and the source"
    for name, limit in stated(planned).items():
        bound, metric = name.split("_", 1)
        value = model.metrics.get(metric, getattr(model.placement, metric, None))
        if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
            yield f"{name} is set, but {metric} was not measured.\nFix: remove the limit, or {_lack(model, metric)}"
        elif value < limit if bound == "min" else value > limit:
            side = "below" if bound == "min" else "above"
            yield f"{metric} is {value:.6g}, {side} {name} = {limit:g}\n{_advice(planned, model, metric)}"


def _lack(model: Model, metric: str) -> str:
    if metric in _PLACEMENT:
        return "use a compiler that tells where operators run"
    if "top1_agreement" in model.metrics:
        return 'give [validate] files an .npz file with a "labels" array'
    if "outputs" in model.metrics:
        return "name an output with a score for each of two or more classes, with top1_output"
    return (
        "have the validator report it" if model.measured_on else "give it samples, and a model that this host can run"
    )


def _uncompiled(planned: PlannedVariant, model: Model) -> bool:
    return (
        model.placement.accelerator_ops == 0
        and planned.choices["compile"].name != planned.target.profile.compiler["driver"]
    )


def _advice(planned: PlannedVariant, model: Model, metric: str) -> str:
    if metric not in _PLACEMENT:
        return (
            "Fix: check that [preprocess] is what the model was trained with, and that the calibration "
            'samples are typical; then try calibration_method = "percentile" or precision = "int16x8"'
        )
    refusals = model.placement.refusals
    if _uncompiled(planned, model):
        return "Fix: remove driver from [compiler]"
    if not refusals:
        return f"Fix: if the limit is for another target than {planned.variant.target}, move it to [target.NAME]"
    return _causes(refusals)


def _causes(refusals: Sequence[Mapping[str, Any]]) -> str:
    """A line for each kind of refusal, and each fix after the last that it is for."""
    by_fix: dict[str, Counter[str]] = {}
    for each in refusals:
        by_fix.setdefault(each["fix"], Counter())[f"{each['op']}: {each['reason']}"] += 1
    lines = []
    for fix, causes in list(by_fix.items())[:_MOST_SHOWN]:
        lines += [f"{count} {cause}" if count > 1 else cause for cause, count in causes.most_common(_MOST_SHOWN)]
        lines.append(f"Fix: {fix}")
    return "\n".join(lines)


def warnings(planned: PlannedVariant, model: Model) -> Iterator[str]:
    limited = {name.split("_", 1)[1] for name in stated(planned)}
    if "cosine" in model.metrics and not limited - set(_PLACEMENT):
        example = "min_top1_agreement" if "top1_agreement" in model.metrics else "min_sqnr_db"
        yield f"no limit guards its accuracy; set one in [validate], such as {example}"
    if model.placement.refusals and "cpu_ops" not in limited and not model.placement.errors:
        yield f"{model.placement.cpu_ops} of its operators would run on the CPU\n{_causes(model.placement.refusals)}"
    if _uncompiled(planned, model):
        yield f'with the compiler "{planned.choices["compile"].name}", none of it runs on the NPU'
    asked = planned.variant.precision
    if model.precision is not None and not satisfies(model.precision, asked):
        yield f"its tensors are {model.precision}, not {asked}"
