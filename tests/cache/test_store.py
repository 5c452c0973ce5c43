import json
import random
from dataclasses import replace

import pytest

from cache.digest import digest_bytes, digest_json
from cache.entry import DamagedEntry, Entry, parse
from cache.store import LostBlob, Store

KEY = "ab" * 16


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def entry_of(store, content):
    path = store.root.parent / "made"
    path.write_bytes(content)
    blob = store.add(path)
    return Entry(KEY, {"out": blob}, {"note": 1}, blob, "linux")


def test_the_digest_is_xxh3_128():
    assert digest_bytes(b"") == "99aa06d3014798d86001c324468d497f"
    assert digest_json({"a": 1, "b": 2}) == digest_json({"b": 2, "a": 1})


def test_what_was_put_comes_back_as_a_copy(store, tmp_path):
    entry = store.put(entry_of(store, b"model"))
    assert store.get(KEY) == entry
    store.copy_out(entry.outputs["out"].digest, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"model"
    assert (tmp_path / "copy").stat().st_nlink == 1


def test_the_first_entry_wins(store):
    first = store.put(entry_of(store, b"one"))
    assert store.put(entry_of(store, b"two")) == first


def test_a_damaged_blob_is_never_copied_out_and_takes_its_entry_along(store, tmp_path):
    digest = store.put(entry_of(store, b"model")).outputs["out"].digest
    next(store.root.glob("blobs/*/*")).write_bytes(b"m0del")
    (tmp_path / "copy").write_text("old")
    with pytest.raises(LostBlob):
        store.copy_out(digest, tmp_path / "copy")
    assert (tmp_path / "copy").read_text() == "old"
    assert store.get(KEY) is None


def test_no_change_to_an_entry_gives_another_entry(store):
    entry = store.put(entry_of(store, b"model"))
    path = next(store.root.glob("entries/*/*"))
    whole, chance = path.read_bytes(), random.Random(0)
    for _ in range(300):
        changed = bytearray(whole)
        changed[chance.randrange(len(whole))] = chance.randrange(256)
        path.write_bytes(changed[: chance.choice([len(whole), chance.randrange(len(whole))])])
        assert store.get(KEY) in (None, entry)


@pytest.mark.parametrize("name", ["../out", "/etc/out", "..", "a\\b"])
def test_an_entry_cannot_name_a_path(store, name):
    entry = entry_of(store, b"model")
    with pytest.raises(DamagedEntry):
        parse(json.dumps(replace(entry, outputs={name: entry.log}).to_json()).encode())


def test_a_later_releases_entry_is_a_miss_and_is_left_alone(store):
    entry = store.put(entry_of(store, b"model"))
    path = next(store.root.glob("entries/*/*"))
    path.write_text('{"format": 2}')
    assert store.get(KEY) is None
    assert store.put(entry) == entry
    assert path.read_text() == '{"format": 2}'


def test_an_entry_of_format_1_opens():
    stored = (
        '{"format": 1, "checksum": "151deda896162f85985ce0f138667d75", '
        '"entry": {"key": "abababababababababababababababab", '
        '"outputs": {"out": {"digest": "99aa06d3014798d86001c324468d497f", "size": 0}}, "data": {"count": 3}, '
        '"log": {"digest": "99aa06d3014798d86001c324468d497f", "size": 0}, "platform": "linux-x86_64"}}'
    )
    entry = parse(stored.encode())
    assert (entry.key, entry.data, entry.outputs["out"].digest) == (KEY, {"count": 3}, digest_bytes(b""))
