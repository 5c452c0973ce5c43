"""Measures with the user's own Python function."""

from __future__ import annotations

import math
import numbers
import runpy
import traceback
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from toolchains.drivers.compare.worker import pairs
from toolchains.errors import Mistake, brief
from toolchains.metrics.assembly import join
from toolchains.metrics.compare import Steps, named, reported
from toolchains.metrics.intervals import Estimates, ratio
from toolchains.samples import truth

_FILE = "function.py"
_FORM = "def {}(outputs, source, label), and have it return a number, a dictionary of numbers by name, or None"


def measure(name: str, outputs: Sequence[str], samples: Mapping[str, Any], assembly: Steps) -> dict[str, Any]:
    function = _guarded(lambda: runpy.run_path(_FILE), "as it was loaded").get(name)
    if not callable(function):
        raise Mistake(f'{_FILE} has no function "{name}".\nFix: write {_FORM.format(name)}')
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


def _guarded(call: Callable[[], Any], when: str) -> Any:
    try:
        return call()
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == _FILE]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        lacking = isinstance(error, ImportError)
        fix = 'import only NumPy, Pillow and the standard library, or use driver = "command"' if lacking else "mend it"
        raise Mistake(
            f"{_FILE}{f':{line}' if line else ''}: {type(error).__name__} {when}: {brief(error)}\n"
            f"Fix: {fix if lines or line else 'write ' + _FORM.format('NAME')}"
        ) from None


def _call(function: Callable[..., Any], name: str, index: int, *arguments: Any) -> dict[str, float]:
    # Copies, since it is called twice with the source's outputs, and may change them.
    result = _guarded(lambda: function(*map(deepcopy, arguments)), f"on sample {index}")
    found = {}
    for metric, value in (result if isinstance(result, Mapping) else {name: result}).items():
        number = value.item() if getattr(value, "size", None) == 1 else value
        if number is None:
            continue
        if not (isinstance(metric, str) and isinstance(number, numbers.Real) and math.isfinite(number)):
            raise Mistake(
                f"{_FILE}: {name} gave {brief(ValueError(repr(value)), 60)} on sample {index}, which is no finite "
                f"number.\nFix: write {_FORM.format(name)}"
            )
        found[metric] = float(number)
    return found
