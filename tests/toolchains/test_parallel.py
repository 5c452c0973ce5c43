import os
from functools import partial

import numpy as np
import pytest

from buildsys.execute import capacity
from buildsys.execute.variables import variables_for
from toolchains import parallel
from toolchains.samples import ranges, stream


@pytest.mark.parametrize("percentile", [None, 99.0])
def test_ranges_are_the_same_however_the_samples_are_shared_out(tmp_path, percentile):
    random, path = np.random.default_rng(0), str(tmp_path / "samples.bin")
    odd = [[0.0, 1], [-0.0, 1], [np.nan, 2], [np.inf, 1e30], [0.5, 0.5]]
    stream.write(path, ([random.normal(size=500), np.float32(each)] for each in odd), [{"name": "a"}, {"name": "b"}])

    def activations(share, shares):
        return (item for sample in stream.read(path, share, shares) for item in enumerate(sample))

    def found(shares):
        return ranges.find([partial(activations, each, shares) for each in range(shares)], {}, [1], percentile)

    assert found(1)[1] == (0, 2)
    assert {repr(found(shares)) for shares in (1, 2, 3, 8)} == {repr(found(1))}


def test_results_keep_their_order_and_few_items_are_taken_ahead():
    taken = []
    results = parallel.in_order(lambda item: item * 2, (taken.append(item) or item for item in range(50)), 3)
    assert next(results) == 0 and len(taken) == 4
    assert list(results) == list(range(2, 100, 2))


def test_a_thing_is_lent_to_one_user_at_a_time_and_then_used_again():
    idle = ["first"]
    with parallel.borrowed(idle, lambda: "second") as one, parallel.borrowed(idle, lambda: "second") as other:
        assert (one, other, idle) == ("first", "second", [])
    assert sorted(idle) == ["first", "second"]


def test_the_histogram_and_the_errors_of_clipping_are_those_of_the_plain_formulas():
    values = np.append(np.random.default_rng(0).normal(size=9999), [np.nan, np.inf, -2, 3])
    counts = ranges._histogram(values, -2, 3)
    assert np.array_equal(counts, np.histogram(values[np.isfinite(values)], len(counts), (-2, 3))[0])
    ends, middles = np.arange(0, len(counts) + 1, 16), np.arange(len(counts)) + 0.5
    assert np.allclose(ranges._clipping_errors(counts), np.square(np.maximum(ends[:, None] - middles, 0)) @ counts)


def test_threads_keep_to_a_containers_cores_and_to_the_spare_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(capacity, "cores", lambda: 3)
    monkeypatch.setattr(os, "environ", variables_for(tmp_path, ["python"]))
    assert (parallel.threads_for(10**6), parallel.threads_for(10**9)) == (3, 1)


def test_a_stream_gives_back_arrays_of_every_kind_and_refuses_to_be_cut_short(tmp_path):
    arrays = [np.float32(3), np.zeros((0, 4), np.int64), np.arange(6.0).reshape(2, 3).T, np.array([True, False])]
    stream.write(path := tmp_path / "samples.bin", [arrays, arrays], [{"name": name} for name in "abcd"])
    for sample in stream.read(path):
        for read, written in zip(sample, arrays, strict=True):
            np.testing.assert_array_equal(read, written, strict=True)
            assert read.flags.writeable
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="reshape"):
        list(stream.read(path))
