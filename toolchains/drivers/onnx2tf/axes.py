"""Finds out how a conversion moved axes, by running both models on one sample.

Shapes cannot tell: [1, 3, 3, 3] reads the same in every order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Order = tuple[int, ...] | None
_MOST_TRIALS = 64
_ROUNDING = 1e-6


class Match(NamedTuple):
    inputs: list[Order]
    outputs: list[Order]
    errors: list[float]
    """For each output, the norm of the difference over the norm of the source's values."""


def _orders(source: Sequence[int], converted: Sequence[int], channels_last_first: bool) -> list[Order]:
    """Gives the orders that lead to the converted shape, the likeliest first. None leaves the values in their order."""
    rank = len(source)
    same = tuple(range(rank))
    channels_last = (0, *range(2, rank), 1) if rank > 2 else same
    likely = [channels_last, same] if channels_last_first else [same, channels_last]
    every = dict.fromkeys([*likely, *itertools.permutations(same)])
    fitting = [order for order in every if [source[axis] for axis in order] == list(converted)]
    if not fitting and math.prod(source) == math.prod(converted):
        return [None]
    return [None if order == same else order for order in fitting]


def _error(expected: Array, actual: Array, order: Order) -> float:
    moved = (expected if order is None else expected.transpose(order)).astype(np.float64).ravel()
    want, got = np.nan_to_num(moved, posinf=0, neginf=0), np.nan_to_num(actual.ravel(), posinf=0, neginf=0)
    return float(np.linalg.norm(want - got) / max(float(np.linalg.norm(want)), _ROUNDING))


def _best_order(expected: Array, actual: Array) -> tuple[Order, float]:
    best: tuple[Order, float] = (None, math.inf)
    for order in _orders(expected.shape, actual.shape, channels_last_first=False):
        if (error := _error(expected, actual, order)) < best[1] / 2 - _ROUNDING:
            best = order, error
    return best


def match(
    sample: Sequence[Array],
    expected: Sequence[Array],
    converted_shapes: Sequence[Sequence[int]],
    run: Callable[[list[Order]], Sequence[Array]],
) -> Match | None:
    """Finds the best orders, or None if none fits. `run` feeds the sample to the converted model in given orders."""
    choices = [_orders(each.shape, shape, True) for each, shape in zip(sample, converted_shapes, strict=True)]
    best = None
    for trial in itertools.islice(itertools.product(*choices), _MOST_TRIALS):
        found = [_best_order(want, got) for want, got in zip(expected, run(list(trial)), strict=True)]
        this = Match(list(trial), [order for order, _ in found], [error for _, error in found])
        # A less likely order must do clearly better, not just round more luckily.
        if best is None or sum(this.errors) < sum(best.errors) / 2 - _ROUNDING:
            best = this
        if sum(best.errors) <= 2 * _ROUNDING:
            break
    return best
