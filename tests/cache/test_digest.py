import io
import random

import pytest

from cache import digest


@pytest.mark.parametrize("size", [0, 1, 99, 100, 128, 1000])
def test_a_file_that_is_read_ahead_has_the_digest_of_its_bytes(tmp_path, monkeypatch, size):
    monkeypatch.setattr(digest, "_LARGE", 100)
    monkeypatch.setattr(digest, "_LARGE_CHUNK", 64)
    data, copy = random.Random(size).randbytes(size), io.BytesIO()
    (tmp_path / "file").write_bytes(data)
    assert digest.digest_file(tmp_path / "file", copy) == digest.digest_bytes(data)
    assert copy.getvalue() == data
