"""Remembers files' digests, so that an unchanged file is not read again."""

import os
import time
from collections.abc import Callable

from cache.digest import Digest, digest_file
from cache.ledger import Ledger

_SETTLED_NS = 2_000_000_000
_Row = tuple[list[int], Digest]


def _signature(stat: os.stat_result) -> list[int]:
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]


class DigestMemo:
    def __init__(self, ledger: Ledger, clock: Callable[[], int] = time.time_ns) -> None:
        self.ledger = ledger
        self._clock = clock
        self._known: dict[str, _Row] = ledger.items("digest")
        self._unsaved: dict[str, _Row] = {}

    def digest(self, path: str) -> Digest:
        now = self._clock()
        stat = os.stat(path)
        signature = _signature(stat)
        known = self._known.get(path)
        if known and known[0] == signature:
            return known[1]
        digest = digest_file(path)
        # Timestamps tick coarsely, up to two seconds on FAT:
        #   1. a file is written   2. we hash it   3. it is written again within the same tick
        # After 3 the signature is as it was at 2, so only a file whose tick is over may be remembered.
        settled = now - max(stat.st_mtime_ns, stat.st_ctime_ns) >= _SETTLED_NS
        if settled and _signature(os.stat(path)) == signature:
            self._known[path] = self._unsaved[path] = signature, digest
        return digest

    def current(self, root: os.PathLike[str], path: str) -> Digest | None:
        """Returns the file's digest, or None if it cannot be read."""
        try:
            return self.digest(os.path.join(root, path))
        except OSError:
            return None

    def forget(self, path: str) -> None:
        self._known.pop(path, None)
        self._unsaved.pop(path, None)
        self.ledger.remove("digest", [path])

    def save(self) -> None:
        unsaved, self._unsaved = self._unsaved, {}
        if unsaved:
            self.ledger.put("digest", unsaved.copy())
