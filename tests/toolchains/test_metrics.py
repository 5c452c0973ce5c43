import numpy as np
import pytest

from toolchains.errors import Mistake
from toolchains.metrics.compare import SQNR_BOUND_DB, compare


def measure(expected, actual, labels=None, classes="y"):
    pairs = [([np.array(want)], [np.array(got)]) for want, got in zip(expected, actual, strict=True)]
    return compare(["y"], pairs, labels or [None] * len(pairs), classes)


def test_cosine_and_sqnr_have_their_textbook_values():
    metrics = measure([[3.0, 4.0]], [[3.0, 4.5]])
    assert metrics["sqnr_db"] == pytest.approx(20)
    assert metrics["cosine"] == pytest.approx(27 / (5 * np.hypot(3, 4.5)))


def test_accuracy_counts_labelled_samples_only():
    metrics = measure([[1, 0], [1, 0], [1, 0], [0, 1]], [[1, 0], [0, 1], [1, 0], [0, 1]], [0, 0, None, None])
    assert metrics["top1_agreement"] == 0.75
    assert (metrics["source_top1_accuracy"], metrics["top1_accuracy"], metrics["top1_drop"]) == (1, 0.5, 0.5)


def test_equal_and_dead_outputs_give_finite_numbers():
    assert measure([[0.0]], [[0.0]])["sqnr_db"] == SQNR_BOUND_DB
    assert measure([[1.0]], [[0.0]])["cosine"] == 0


def test_nan_is_counted_even_where_the_source_has_it_too():
    assert measure([[np.nan, 1, -np.inf]], [[np.nan, np.inf, -np.inf]])["nonfinite_values"] == 2


def test_a_label_beyond_the_classes_is_a_mistake():
    with pytest.raises(Mistake, match="label 2"):
        measure([[1, 0]], [[1, 0]], [2])
