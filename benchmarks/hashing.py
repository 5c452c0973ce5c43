"""Times the digest of a 1 GB file that the system has cached, beside xxh3 alone."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import xxhash

from benchmarks.measure import compared
from cache.digest import digest_chunks, digest_file, read_chunks

RUNS = 9


def seconds(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, data = Path(folder, "model.bin"), os.urandom(1_000_000) * 1000
        path.write_bytes(data)
        ways: dict[str, Callable[[], object]] = {
            "modelmake": lambda: digest_file(path),
            "xxh3 of bytes in memory": lambda: xxhash.xxh3_128_digest(data),
            "xxh3 in a loop of reads": lambda: digest_chunks(read_chunks(path)),
        }
        rounds = [list(map(seconds, ways.values())) for _ in range(RUNS)]
        print(compared("hashing 1 GB", dict(zip(ways, zip(*rounds, strict=True), strict=True))))


if __name__ == "__main__":
    main()
