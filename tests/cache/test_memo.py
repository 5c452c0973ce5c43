import os
import time

import pytest

from cache import memo
from cache.digest import digest_bytes, digest_file
from cache.ledger import Ledger
from cache.memo import DigestMemo


@pytest.fixture
def reads(monkeypatch):
    paths = []
    monkeypatch.setattr(memo, "digest_file", lambda path: paths.append(path) or digest_file(path))
    return paths


def digest_in_a_new_run(path, age_seconds):
    run = DigestMemo(Ledger(path.parent / "state.db"), lambda: path.stat().st_ctime_ns + int(age_seconds * 1e9))
    digest = run.digest(str(path))
    run.save()
    return digest


@pytest.mark.parametrize(("age", "expected_reads"), [(1.9, 2), (2.1, 1)])
def test_only_a_file_two_seconds_old_is_remembered(tmp_path, reads, age, expected_reads):
    path = tmp_path / os.fsdecode(b"caf\xe9")
    path.write_bytes(b"one")
    assert digest_in_a_new_run(path, age) == digest_in_a_new_run(path, age) == digest_bytes(b"one")
    assert len(reads) == expected_reads


def test_new_bytes_under_the_old_size_and_mtime_are_seen(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"one")
    digest_in_a_new_run(path, 10)
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # until the clock ticks
        time.sleep(0.005)
        path.write_bytes(b"two")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest_in_a_new_run(path, 10) == digest_bytes(b"two")


def test_two_ledgers_on_one_file_lose_no_row(tmp_path):
    first, second = Ledger(tmp_path / "db"), Ledger(tmp_path / "db")
    first.put("kind", {"a": 1})
    second.put("kind", {"b": [2]})
    assert first.items("kind") == {"a": 1, "b": [2]}


def test_a_ledger_that_cannot_be_written_lasts_for_the_run(tmp_path):
    (tmp_path / "file").touch()
    ledger = Ledger(tmp_path / "file" / "db")
    ledger.put("kind", {"a": 1})
    assert ledger.get("kind", "a") == 1
