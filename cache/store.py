"""The local store keeps blobs by their digest, and entries by their action's key.

An entry may be here without its blobs, which are fetched only when something needs them.
"""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from cache import atomic, layout
from cache.digest import ActionKey, digest_chunks, digest_file
from cache.entry import Blob, Entry, Miss, parse
from cache.leases import Lease
from cache.locks import locked

LOCKS = "locks"


class Lost(Exception):
    """Something that the cache held has gone. The caller can start its work again, which rebuilds it."""


class WrongBytes(Exception):
    """A blob's bytes did not match its digest, and have been thrown away."""


def _evict(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


class Store:
    """Whatever a store hands out or takes in is safe from clean-up until the store is closed."""

    def __init__(self, root: Path) -> None:
        """Raises OSError if the folder cannot be written."""
        self.root = root
        self.added: list[int] = []
        """This lists the size of each file that this run has stored."""
        for name in (layout.BLOBS, layout.ENTRIES, layout.SCRATCH, LOCKS):
            (root / name).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root / name).close()
        self._lease = Lease(root / layout.SCRATCH)
        self._sweeper = ThreadPoolExecutor(1)

    def close(self) -> None:
        self._sweeper.shutdown()
        self._lease.close()

    def lock(self, name: str, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        """Hold a key's lock from `get` to `put`, so that each action runs once however many ask for it."""
        return locked(self.root / LOCKS / name, on_wait)

    def get(self, key: ActionKey) -> Entry | Miss:
        self._lease.hold([key])
        path = self._path(layout.ENTRIES, key)
        try:
            found = parse(path.read_bytes(), key)
        except FileNotFoundError:
            return Miss.ABSENT
        except OSError:
            found = Miss.DAMAGED
        if found is Miss.DAMAGED:
            _evict(path)
        elif isinstance(found, Entry):
            with suppress(OSError):
                os.utime(path)  # Clean-up takes this for the time of the entry's last use.
        return found

    def put(self, entry: Entry) -> bool:
        """Returns False if a later release's entry is in the way. Add the blobs first, and hold the key's lock."""
        if self.get(entry.key) is Miss.NEWER:
            return False
        with self._scratch() as scratch:
            scratch.write_bytes(entry.encode())
            self._keep(scratch, self._path(layout.ENTRIES, entry.key))
        return True

    def drop(self, key: ActionKey) -> None:
        """Removes an entry. The caller must hold the key's lock."""
        _evict(self._path(layout.ENTRIES, key))

    def add(self, source: Path) -> Blob:
        """Stores a copy, since `source` might be a link to a file that will change."""
        with self._scratch() as scratch:
            with scratch.open("wb") as copy:
                blob = Blob(digest_file(source, copy), copy.tell())
            self._keep(scratch, self.blob_path(blob))
        return blob

    def receive(self, blob: Blob, chunks: Iterable[bytes]) -> None:
        """Stores a blob that arrives in chunks. Raises WrongBytes if they do not match its digest."""
        with self._scratch() as scratch:
            with scratch.open("wb") as copy:
                if digest_chunks(chunks, copy, most=blob.size) != blob.digest:
                    raise WrongBytes
            self._keep(scratch, self.blob_path(blob))

    def has(self, blob: Blob) -> bool:
        return self.blob_path(blob).exists()

    def copy_out(self, blob: Blob, destination: Path) -> bool:
        """Writes exactly the blob's bytes to `destination`, or leaves that file as it was.

        Returns False if the blob is not here, and raises WrongBytes if it is damaged.
        """
        path = self.blob_path(blob)
        if not path.exists():
            return False
        with atomic.replacing(destination) as copy:
            try:
                if digest_file(path, copy) == blob.digest:
                    return True
            except OSError as error:
                if error.filename is None and error.errno != errno.EIO:  # writing failed, not reading
                    raise
            _evict(path)
            raise WrongBytes

    def blob_path(self, blob: Blob) -> Path:
        self._lease.hold([blob.digest])
        return self._path(layout.BLOBS, blob.digest)

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """Makes a private folder inside the cache, since that is the disk that the user chose for large files."""
        self._lease.folder.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix="", dir=self._lease.folder, ignore_cleanup_errors=True)
        try:
            yield Path(folder.name).resolve()
        except BaseException as error:
            deleted = isinstance(error, FileNotFoundError) and not os.path.exists(folder.name)
            folder.cleanup()  # This cannot wait, since the disk may be full.
            if deleted:  # Someone has deleted the whole cache.
                raise Lost("a private folder") from None
            raise
        self._sweeper.submit(folder.cleanup)  # it may hold thousands of samples, and the next tool need not wait

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        scratch = atomic.scratch_name(self._lease.folder)
        try:
            yield scratch
        except OSError as error:
            error.filename = error.filename or self.root
            raise
        finally:
            scratch.unlink(missing_ok=True)

    def _keep(self, scratch: Path, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            _evict(path)
        self.added.append(scratch.stat().st_size)
        scratch.replace(path)

    def _path(self, kind: str, name: str) -> Path:
        return self.root / layout.path_of(kind, name)
