import time

from cache import tally


def test_the_tally_counts_from_the_last_listing_for_a_day(tmp_path, monkeypatch):
    assert [tally.add(tmp_path, 5), tally.add(tmp_path, 5)] == [None, None]
    tally.reset(tmp_path, 100)
    assert [tally.add(tmp_path, 5), tally.add(tmp_path, 5)] == [105, 110]
    tomorrow = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert tally.add(tmp_path, 5) is None


def test_a_damaged_tally_asks_for_a_listing(tmp_path):
    tally.reset(tmp_path, 100)
    next(tmp_path.iterdir()).write_bytes(b"\xff\0")
    assert tally.add(tmp_path, 5) is None
