"""Measures with the user's own Python function."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from toolchains import user_code
from toolchains.drivers.compare.worker import pairs
from toolchains.errors import Mistake, brief
from toolchains.metrics.assembly import join
from toolchains.metrics.compare import Steps, named, reported
from toolchains.metrics.intervals import Estimates, ratio
from toolchains.samples import truth

_FORM = "def {}(outputs, source, label), and have it return a number, a dictionary of numbers by name, or None"


def measure(name: str, outputs: Sequence[str], samples: Mapping[str, Any], assembly: Steps) -> dict[str, Any]:
    with user_code.running(name, "validate"):
        function = user_code.load(name)
    scores: dict[str, list[tuple[float, float | None]]] = {}
    for index, ((want, got), labels) in enumerate(zip(named(outputs, pairs), truth.read(**samples), strict=False)):
        source, label = join(want, assembly), labels.raw()
        built = _call(function, name, index, join(got, assembly), source, label)
        before = {} if label is None else _call(function, name, index, source, source, label)
        for metric, value in built.items():
            scores.setdefault(metric, []).append((value, before.get(metric)))

    estimates: Estimates = {}
    for metric, values in scores.items():
        estimates[metric] = ratio([value for value, _ in values]).estimate(-math.inf, math.inf)
        if both := [(value, before) for value, before in values if before is not None]:
            estimates[f"source_{metric}"] = ratio([before for _, before in both]).estimate(-math.inf, math.inf)
            drop = ratio([before - value for value, before in both])
            estimates[f"{metric}_drop"] = drop.estimate(-math.inf, math.inf)
    return {"metrics": reported(estimates), "names": list(scores)}


def _call(function: Callable[..., Any], name: str, index: int, *arguments: Any) -> dict[str, float]:
    # Copies, since it is called twice with the source's outputs, and may change them.
    with user_code.running(name, "validate", f" on sample {index}"):
        result = function(*map(deepcopy, arguments))
    (file, _, name), found = name.rpartition(":"), {}
    for metric, value in (result if isinstance(result, Mapping) else {name: result}).items():
        number = value.item() if getattr(value, "size", None) == 1 else value
        if number is None:
            continue
        if not (isinstance(metric, str) and isinstance(number, numbers.Real) and math.isfinite(number)):
            raise Mistake(
                f"{file}: on sample {index}, {name} gave something that is no finite number\n"
                f"| {brief(ValueError(repr(value)), 60)}\nFix: write {_FORM.format(name)}"
            )
        found[metric] = float(number)
    return found
