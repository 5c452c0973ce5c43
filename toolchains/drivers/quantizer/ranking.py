"""Ranks layers by what the model's outputs lose when that layer alone is quantized."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from toolchains.drivers.quantizer.plan import make
from toolchains.errors import ToolFailure, brief
from toolchains.formats.tflite import file, macs, reader
from toolchains.formats.tflite.implied import MOVES
from toolchains.formats.tflite.runtime import Runtime
from toolchains.samples import stream

if TYPE_CHECKING:
    from toolchains.formats.tflite.runner import Array, Axes

_MOST_SAMPLES = 16
_WORK = 1e12
"""Multiply-accumulates for all runs together. A count, and not a time, so that every machine ranks alike."""
_EQUAL_DB = 150.0


def rank(input_axes: Axes, **settings: Any) -> dict[str, Any]:
    plan = make(**settings)
    file.save(plan.model, "float.tflite")
    keys = [key for key in plan.forms if plan.layers[key].op not in MOVES]
    per_sample = len(keys) * sum(map(macs.count, reader.view("float.tflite").nodes))
    samples = _spread(max(1, min(_MOST_SAMPLES, int(_WORK / max(per_sample, 1)))))
    try:
        expected = list(_outputs("float.tflite", samples, input_axes))
    except (RuntimeError, ValueError) as error:
        raise ToolFailure(f"LiteRT cannot run the float model: {brief(error)}") from None

    ranked = []
    for key in keys:
        layer = plan.layers[key]
        file.save(plan.quantized({key: plan.forms[key]}, None, None), "trial.tflite")
        try:
            sqnr = _worst_sqnr(expected, list(_outputs("trial.tflite", samples, input_axes)))
        except (RuntimeError, ValueError) as error:
            print(f'LiteRT cannot run {layer.op} "{layer.name}" in integers: {brief(error)}')
            sqnr = -_EQUAL_DB
        if sqnr < _EQUAL_DB:
            ranked.append({"name": layer.name, "op": layer.op, "sqnr_db": round(sqnr, 1)})
    return {"layers": sorted(ranked, key=lambda each: each["sqnr_db"]), "samples": len(samples)}


def _spread(most: int) -> list[list[Array]]:
    count = sum(1 for _ in stream.read("samples.bin"))
    picked = {each * count // most for each in range(most)}
    return [sample for index, sample in enumerate(stream.read("samples.bin")) if index in picked]


def _outputs(path: str, samples: Sequence[Sequence[Array]], input_axes: Axes) -> Iterator[list[Array]]:
    runtime = Runtime(path)
    output_axes = [None] * len(runtime.interpreter.get_output_details())
    return (runtime.run(sample, input_axes, output_axes) for sample in samples)


def _worst_sqnr(expected: Sequence[Sequence[Array]], actual: Sequence[Sequence[Array]]) -> float:
    """Of the outputs, each over all samples."""
    worst = _EQUAL_DB
    for wanted, found in zip(zip(*expected, strict=True), zip(*actual, strict=True), strict=True):
        want, got = (np.concatenate([each.ravel() for each in side]).astype(np.float64) for side in (wanted, found))
        if want.shape != got.shape or not np.isfinite(got[finite := np.isfinite(want)]).all():
            return -_EQUAL_DB
        signal, noise = np.square(want[finite]).sum(), np.square(want[finite] - got[finite]).sum()
        if signal and noise:
            worst = min(worst, 10 * math.log10(signal / noise))
    return max(worst, -_EQUAL_DB)
