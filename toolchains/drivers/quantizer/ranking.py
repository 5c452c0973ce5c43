"""Ranks the layers of `model.tflite` by what the outputs lose when that layer alone is quantized."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolchains.drivers.quantizer.plan import Plan, make
from toolchains.errors import brief
from toolchains.formats.tflite import file, macs, reader
from toolchains.formats.tflite.conditioning import MOVES
from toolchains.formats.tflite.runner import Array, Axes, failing_as
from toolchains.formats.tflite.runtime import Runtime
from toolchains.samples import stream

_MOST_SAMPLES = 16
_WORK = 1e12
"""The multiply-accumulates that a ranking may take. It is a count and not a time, so that every machine ranks alike."""
_COPIED_BYTES, _FEWEST_TRIALS = 2e9, 20
"""Each trial writes and loads the whole model, so only so many layers of a large one are tried."""
_EQUAL_DB = 150.0


def rank(input_axes: Axes, **settings: Any) -> dict[str, object]:
    plan = make(**settings)
    file.save(plan.model, "float.tflite")
    keys = [key for key in plan.forms if plan.layers[key].op not in MOVES]
    if len(keys) > (most := max(_FEWEST_TRIALS, int(_COPIED_BYTES / Path("float.tflite").stat().st_size))):
        keys = _suspects(plan, keys, input_axes)[:most]
    per_sample = len(keys) * sum(map(macs.count, reader.view("float.tflite").nodes))
    samples = _spread(max(1, min(_MOST_SAMPLES, int(_WORK / max(per_sample, 1)))))
    with failing_as("LiteRT cannot run the float model"):
        expected = list(_outputs("float.tflite", samples, input_axes))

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
            ranked.append((round(sqnr, 1), layer))
    ranked.sort(key=lambda each: each[0])
    layers = [{"name": layer.name, "op": layer.op, "sqnr_db": sqnr} for sqnr, layer in ranked]
    return {"layers": layers, "samples": len(samples)}


def _suspects(plan: Plan, keys: Sequence[int], input_axes: Axes) -> list[int]:
    """Sorts the layers by how little of its range a typical channel of their result fills, the least first."""
    with failing_as("LiteRT cannot run the float model"):
        runtime = Runtime("float.tflite", keep_tensors=True)
        runtime.run(next(stream.read("samples.bin")), input_axes)

    def filled(key: int) -> float:
        values, (low, high) = np.atleast_2d(runtime.interpreter.get_tensor(key)), plan.bounds.get(key, (0, 0))
        typical = np.median(np.abs(values.reshape(-1, values.shape[-1])), 0)
        return float(np.median(typical[typical > 0]) / np.subtract(high, low)) if typical.any() and high != low else 1

    return sorted(keys, key=filled)


def _spread(most: int) -> list[list[Array]]:
    count = sum(1 for _ in stream.read("samples.bin"))
    picked = {each * count // most for each in range(most)}
    return [sample for index, sample in enumerate(stream.read("samples.bin")) if index in picked]


def _outputs(path: str, samples: Sequence[Sequence[Array]], input_axes: Axes) -> Iterator[list[Array]]:
    runtime = Runtime(path)
    output_axes = [None] * len(runtime.interpreter.get_output_details())
    return (runtime.run(sample, input_axes, output_axes) for sample in samples)


def _worst_sqnr(expected: Sequence[Sequence[Array]], actual: Sequence[Sequence[Array]]) -> float:
    """Gives the SQNR of the worst output, with each measured over all the samples."""
    worst = _EQUAL_DB
    for wanted, found in zip(zip(*expected, strict=True), zip(*actual, strict=True), strict=True):
        want, got = (np.concatenate([each.ravel() for each in side]).astype(np.float64) for side in (wanted, found))
        if want.shape != got.shape or not np.isfinite(got[finite := np.isfinite(want)]).all():
            return -_EQUAL_DB
        signal, noise = np.square(want[finite]).sum(), np.square(want[finite] - got[finite]).sum()
        if signal and noise:
            worst = min(worst, 10 * math.log10(signal / noise))
    return max(worst, -_EQUAL_DB)
