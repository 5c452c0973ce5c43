import json
import random
from dataclasses import replace

import pytest

from cache.digest import digest_bytes, digest_json
from cache.entry import Miss, parse
from cache.store import WrongBytes
from tests.cache.entries import KEY, entry_of


def test_the_digest_is_xxh3_128():
    assert digest_bytes(b"") == "99aa06d3014798d86001c324468d497f"
    assert digest_json({"a": 1, "b": 2}) == digest_json({"b": 2, "a": 1})


def test_what_was_put_comes_back_as_a_copy(store, tmp_path):
    store.put(entry := entry_of(store, b"model"))
    assert store.get(KEY) == entry
    assert store.copy_out(entry.outputs["out"], tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"model"
    assert (tmp_path / "copy").stat().st_nlink == 1


def test_a_damaged_blob_is_evicted_and_never_copied_out(store, tmp_path):
    blob = entry_of(store, b"model").outputs["out"]
    store.blob_path(blob).write_bytes(b"m0del")
    (tmp_path / "copy").write_text("old")
    with pytest.raises(WrongBytes):
        store.copy_out(blob, tmp_path / "copy")
    assert (tmp_path / "copy").read_text() == "old"
    assert not store.has(blob)


def test_a_download_that_never_ends_is_cut_off(store):
    blob = entry_of(store, b"model").outputs["out"]
    with pytest.raises(WrongBytes):
        store.receive(blob, iter(lambda: b"model", None))


def test_no_change_to_an_entry_gives_another_entry(store):
    store.put(entry := entry_of(store, b"model"))
    path = next(store.root.glob("entries/*/*"))
    whole, chance = path.read_bytes(), random.Random(0)
    for _ in range(300):
        changed = bytearray(whole)
        changed[chance.randrange(len(whole))] = chance.randrange(256)
        path.write_bytes(changed[: chance.choice([len(whole), chance.randrange(len(whole))])])
        assert store.get(KEY) in (Miss.DAMAGED, Miss.NEWER, entry)


@pytest.mark.parametrize("name", ["../out", "/etc/out", "..", "a\\b"])
def test_an_entry_cannot_name_a_path(store, name):
    entry = entry_of(store, b"model")
    assert parse(replace(entry, outputs={name: entry.log}).encode(), KEY) is Miss.DAMAGED


def test_an_entry_under_another_key_is_damage(store):
    assert parse(entry_of(store, b"model").encode(), "cd" * 16) is Miss.DAMAGED


def test_a_later_releases_entry_is_a_miss_and_is_left_alone(store):
    store.put(entry := entry_of(store, b"model"))
    path = next(store.root.glob("entries/*/*"))
    path.write_text('{"format": 2}')
    store.put(entry)
    assert store.get(KEY) is Miss.NEWER
    assert path.read_text() == '{"format": 2}'


def test_an_entry_of_format_1_opens():
    empty = {"digest": "99aa06d3014798d86001c324468d497f", "size": 0}
    body = {"key": KEY, "outputs": {"out": empty}, "data": {"count": 3}, "log": empty, "platform": "linux-x86_64"}
    body |= {"private": ["out"], "shareable": True}
    entry = parse(
        json.dumps({"format": 1, "checksum": "f42d17d4bfef0d42ca506b5408c2da59", "entry": body}).encode(), KEY
    )
    assert (entry.data, entry.private_blobs[0].digest) == ({"count": 3}, digest_bytes(b""))
