"""How close one model's outputs are to another's, summed a sample at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolchains.errors import Mistake
from toolchains.metrics.lost_scores import Extremes

SQNR_BOUND_DB = 150.0
"""Stands for equal outputs, since JSON has no infinity. float32 cannot show a smaller error."""

Sample = Sequence[NDArray[Any]]


@dataclass
class _Sums:
    dot: float = 0
    signal: float = 0
    power: float = 0
    noise: float = 0
    nonfinite: int = 0

    def add(self, expected: NDArray[Any], actual: NDArray[Any]) -> None:
        expected, actual = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
        finite = np.isfinite(expected) & np.isfinite(actual)
        self.nonfinite += int(np.count_nonzero(~finite & (expected != actual)))
        expected, actual = expected[finite], actual[finite]
        self.dot += float(expected @ actual)
        self.signal += float(expected @ expected)
        self.power += float(actual @ actual)
        self.noise += float(np.square(expected - actual).sum())

    def metrics(self) -> dict[str, float]:
        if not self.noise:
            cosine, sqnr = 1.0, SQNR_BOUND_DB
        else:
            norms = math.sqrt(self.signal) * math.sqrt(self.power)
            cosine = self.dot / norms if norms else 0.0
            sqnr = 10 * math.log10(self.signal / self.noise) if self.signal else -SQNR_BOUND_DB
        return {
            "cosine": min(1.0, cosine),
            "sqnr_db": max(-SQNR_BOUND_DB, min(SQNR_BOUND_DB, sqnr)),
            "nonfinite_values": self.nonfinite,
        }


def compare(
    names: Sequence[str],
    pairs: Iterable[tuple[Sample, Sample]],
    labels: Sequence[int | None] | None,
    classes: str | None,
) -> dict[str, Any]:
    """Each pair is the source's outputs and the built model's. `classes` names the output to rank."""
    sums = {name: _Sums() for name in names}
    extremes = {name: Extremes() for name in names}
    count = agreed = source_right = right = 0
    for expected, actual in pairs:
        label = labels[count] if labels else None
        count += 1
        for name, want, got in zip(names, expected, actual, strict=True):
            if want.size != got.size:
                raise Mistake(
                    f'the output "{name}" has {want.size} values in the source and {got.size} in the built '
                    "model.\nFix: export the model without the steps whose size depends on the data, such as NMS"
                )
            sums[name].add(want, got)
            extremes[name].add(want, got)
            if name != classes:
                continue
            if label is not None and label >= want.size:
                raise Mistake(
                    f'a sample has the label {label}, but "{name}" has {want.size} classes.\n'
                    "Fix: number the classes from 0, in the model's order"
                )
            source_class, built_class = int(want.argmax()), int(got.argmax())
            agreed += source_class == built_class
            source_right += source_class == label
            right += built_class == label

    outputs = {name: each.metrics() for name, each in sums.items()}
    metrics: dict[str, Any] = {"samples": count}
    if classes is not None:
        metrics["top1_agreement"] = agreed / count
        if labelled := sum(label is not None for label in labels or ()):
            metrics["labelled_samples"] = labelled
            metrics["top1_accuracy"] = right / labelled
            metrics["source_top1_accuracy"] = source_right / labelled
            metrics["top1_drop"] = (source_right - right) / labelled
    return metrics | {
        "cosine": min(output["cosine"] for output in outputs.values()),
        "sqnr_db": min(output["sqnr_db"] for output in outputs.values()),
        "nonfinite_values": sum(output["nonfinite_values"] for output in outputs.values()),
        "outputs": outputs,
        "warnings": [
            f'{lost[0]} rows of the output "{name}" hold scores up to {lost[1]:.2f} in the source, and are constant '
            "after quantizing: they share a scale with larger values.\n"
            "Fix: for an ONNX source, set split_outputs or normalize_boxes in [export]"
            for name, each in extremes.items()
            if (lost := each.lost_rows())
        ],
    }
