"""The local store: blobs by digest, entries by action key."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from cache import atomic
from cache.digest import ActionKey, Digest, digest_file
from cache.entry import Blob, DamagedEntry, Entry, NewerEntry, parse
from cache.locks import locked

_ABANDONED_SECONDS = 7 * 24 * 3600


class LostBlob(Exception):
    """The blob is missing, or was damaged and has been evicted."""

    def __init__(self, digest: Digest) -> None:
        super().__init__(digest)
        self.digest = digest


def _evict(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


class Store:
    def __init__(self, root: Path) -> None:
        """Raises OSError if the folder cannot be written."""
        self.root = root
        self._tmp = root / "tmp"
        for name in ("blobs", "entries", "locks", "tmp"):
            (root / name).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self._tmp).close()
        for path in self._tmp.iterdir():  # left by runs that were killed
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    _evict(path)

    def lock(self, key: ActionKey, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        """Hold this from `get` to `put`, so that each action runs once however many ask for it."""
        return locked(self._path("locks", key), on_wait)

    def get(self, key: ActionKey) -> Entry | None:
        """An entry whose blobs are all there. Their bytes are verified by `copy_out`."""
        path = self._path("entries", key)
        try:
            entry = parse(path.read_bytes())
            if entry.key == key and all(map(self._has, entry.blobs)):
                return entry
        except (FileNotFoundError, NewerEntry):
            return None
        except (OSError, DamagedEntry):
            pass
        _evict(path)
        return None

    def put(self, entry: Entry) -> Entry:
        """Returns the entry to use: the first one stored for a key wins.

        Add the blobs before this: a reader that finds the entry must find every blob.
        """
        if first := self.get(entry.key):
            return first
        path = self._path("entries", entry.key)
        if not path.exists():  # else it is a later release's
            atomic.write(path, json.dumps(entry.to_json()).encode())
        return entry

    def add(self, source: Path) -> Blob:
        """Stores a copy, since `source` might be a link to a file that will change."""
        scratch = atomic.scratch_name(self._tmp)
        try:
            with scratch.open("wb") as copy:
                blob = Blob(digest_file(source, copy), copy.tell())
            path = self._path("blobs", blob.digest)
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                _evict(path)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
        return blob

    def copy_out(self, digest: Digest, destination: Path) -> None:
        """`destination` gets exactly these bytes, or is left as it was."""
        path = self._path("blobs", digest)
        with atomic.replacing(destination) as copy:
            readable = path.is_file() and os.access(path, os.R_OK)
            with suppress(FileNotFoundError):
                if readable and digest_file(path, copy) == digest:
                    return
            _evict(path)
            raise LostBlob(digest)

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """A private folder, on the disk that the user chose for large files."""
        self._tmp.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="", dir=self._tmp, ignore_cleanup_errors=True) as folder:
            yield Path(folder).resolve()

    def _has(self, blob: Blob) -> bool:
        try:
            return self._path("blobs", blob.digest).stat().st_size == blob.size
        except OSError:
            return False

    def _path(self, kind: str, name: str) -> Path:
        return self.root / kind / name[:2] / name
