import os
import time
from contextlib import closing

import pytest

from cache import upkeep
from cache.backends.address import Address
from cache.backends.folder import FolderBackend
from cache.entry import Miss
from cache.remote import Remote
from cache.store import Store
from cache.tiers import Cache
from cache.upkeep import StoreView
from tests.cache.entries import blob_of, entry_of

DAY = 86400
KEYS = [f"{number:032}" for number in range(3)]


@pytest.fixture
def root(tmp_path):
    """Three entries of 10 kB with one log between them, last used 30, 20 and 10 days ago."""
    with closing(Store(tmp_path / "store")) as store:
        for number, key in enumerate(KEYS):
            store.put(entry_of(store, bytes([number]) * 10_000, key))
            then = time.time() - (30 - 10 * number) * DAY
            os.utime(store.root / "entries/00" / key, (then, then))
    return store.root


def kept(root):
    assert upkeep.verify(StoreView(FolderBackend(root)))[1].entries == 0  # each still has all its blobs
    return sorted(KEYS.index(path.name) for path in root.glob("entries/*/*"))


@pytest.mark.parametrize(
    ("size", "age", "expected"),
    [(99_000, None, [0, 1, 2]), (25_000, None, [1, 2]), (None, 15 * DAY, [2]), (0, None, [])],
)
def test_the_least_recently_used_go_first(root, size, age, expected):
    upkeep.collect(StoreView.at(root), size, age, time.time)
    assert kept(root) == expected
    assert upkeep.stats(StoreView.at(root)).blobs == len(expected) + bool(expected)


def test_a_hit_makes_an_entry_recent(root):
    with closing(Store(root)) as store:
        store.get(KEYS[0])
    upkeep.collect(StoreView.at(root), 15_000, None, time.time)
    assert kept(root) == [0]


def test_a_pushers_hit_makes_a_remote_entry_recent_and_a_readers_does_not(root, store):
    for key, push in ((KEYS[0], True), (KEYS[1], False)):
        with closing(Store(store.root.parent / key)) as own:
            remote = Remote(Address(str(root)), push, pytest.fail, lambda: None)
            assert Cache(own, [remote], pytest.fail, lambda: None).get(key, True)
    upkeep.collect(StoreView(FolderBackend(root)), None, DAY, time.time)
    assert kept(root) == [0]


@pytest.mark.heavy
def test_what_a_running_build_has_used_or_added_is_spared(root):
    with closing(Store(root)) as store:
        store.get(KEYS[1])
        waiting = blob_of(store, b"its entry is still to come")
        upkeep.collect(StoreView.at(root), 0, None, time.time)
        assert (kept(root), store.has(waiting), store.get(KEYS[0])) == ([1], True, Miss.ABSENT)


def test_a_remote_blob_with_no_entry_is_spared_while_its_push_may_still_be_going(root):
    with closing(Store(root)) as store:
        path = store.blob_path(blob_of(store, b"its entry is still to come"))
    view = StoreView(FolderBackend(root))
    upkeep.collect(view, 0, None, time.time)
    assert list(root.glob("blobs/*/*")) == [path]
    upkeep.collect(view, 0, None, lambda: time.time() + DAY)
    assert not path.exists()


def test_files_that_are_not_ours_are_left_alone(root):
    theirs = [root / "blobs/notes.txt", root / "tmp/report.pdf", root / "README"]
    for path in theirs:
        path.touch()
    for view in (StoreView.at(root), StoreView(FolderBackend(root))):
        upkeep.verify(view)
        upkeep.collect(view, 0, None, lambda: time.time() + DAY)
    assert all(path.exists() for path in theirs)
