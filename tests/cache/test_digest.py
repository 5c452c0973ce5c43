import io
import os
import random
import subprocess
import sys

import pytest

from cache import digest
from tests.project import wait_for

DATA = random.Random(0).randbytes(17_000_001)


@pytest.mark.parametrize("size", [0, 1, 1 << 21, 1 << 23, len(DATA)])
def test_a_file_has_the_digest_of_its_bytes_however_it_is_read(tmp_path, size):
    path, data, copy = tmp_path / "file", DATA[:size], io.BytesIO()
    path.write_bytes(data)
    assert digest.digest_file(path) == digest.digest_file(path, copy) == digest.digest_bytes(data)
    assert copy.getvalue() == data
    with path.open("ab"):  # no lease can be had
        assert digest.digest_file(path) == digest.digest_bytes(data)


def test_a_file_cannot_be_cut_short_under_a_mapped_window(tmp_path):
    import fcntl

    (path := tmp_path / "file").write_bytes(DATA)
    with path.open("rb") as file:
        windows = digest.mapped_windows(file.fileno())
        if (first := next(windows, None)) is None:
            pytest.skip("this disk or kernel has no leases, so files are never mapped")
        writer = subprocess.Popen([sys.executable, "-c", f"open({str(path)!r}, 'wb')"])
        wait_for(lambda: fcntl.fcntl(file.fileno(), fcntl.F_GETLEASE) == fcntl.F_UNLCK)
        assert first[:] == DATA[: len(first)]
        assert list(windows) == []
        assert (writer.wait(), os.path.getsize(path)) == (0, 0)
