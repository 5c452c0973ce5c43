import time

from cache import size_estimate


def test_the_estimate_counts_from_the_last_listing_for_a_day(tmp_path, monkeypatch):
    assert [size_estimate.add(tmp_path, 5), size_estimate.add(tmp_path, 5)] == [None, None]
    size_estimate.reset(tmp_path, 100)
    assert [size_estimate.add(tmp_path, 5), size_estimate.add(tmp_path, 5)] == [105, 110]
    tomorrow = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert size_estimate.add(tmp_path, 5) is None


def test_a_damaged_estimate_asks_for_a_listing(tmp_path):
    size_estimate.reset(tmp_path, 100)
    next(tmp_path.iterdir()).write_bytes(b"\xff\0")
    assert size_estimate.add(tmp_path, 5) is None
