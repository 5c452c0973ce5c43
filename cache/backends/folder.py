"""Keeps a store in a folder, which several users may share.

obstore's own folder store makes files by the writer's umask, which locks the rest of the group out. Here every file
gets the group and the permissions of the top folder before anyone can see it.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cache import atomic, layout
from cache.backends import BackendError, Refused, Stored
from cache.digest import read_chunks


@contextmanager
def _translated(writing: bool = False) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not writing:
            raise
        kind = Refused if writing else BackendError
        raise kind(f"cannot be {'written' if writing else 'read'} ({error.strerror})") from None


class FolderBackend:
    def __init__(self, root: Path, create: bool = False) -> None:
        with _translated(writing=create):
            if create:
                root.mkdir(parents=True, exist_ok=True)
            if not root.is_dir():
                raise BackendError("is not a folder")
            self._top = root.stat()
        self._root = root

    def stat(self, path: str) -> Stored | None:
        with suppress(FileNotFoundError), _translated():
            found = (self._root / path).stat()
            return Stored(path, found.st_size, found.st_mtime)
        return None

    def read(self, path: str) -> Iterator[bytes]:
        with _translated():
            yield from read_chunks(self._root / path)

    def write(self, path: str, chunks: Iterable[bytes], size: int, overwrite: bool) -> bool:
        final = self._root / path
        with _translated(writing=True):
            self._make_folder(final.parent)
            self._make_folder(self._root / layout.SCRATCH)
            scratch = atomic.scratch_name(self._root / layout.SCRATCH)
            try:
                with scratch.open("wb") as file:
                    file.writelines(chunks)
                self._share(scratch, 0o666)
                return _put_in_place(scratch, final, overwrite)
            finally:
                scratch.unlink(missing_ok=True)

    def delete(self, path: str) -> None:
        with _translated(writing=True):
            (self._root / path).unlink(missing_ok=True)

    def list(self, folder: str) -> Iterator[Stored]:
        for parent, _, names in os.walk(self._root / folder):
            prefix = Path(parent).relative_to(self._root).as_posix()
            yield from filter(None, (self.stat(f"{prefix}/{name}") for name in names))

    def _share(self, path: Path, mask: int) -> None:
        with suppress(OSError, AttributeError):  # We may not be in that group, or the disk may have no groups.
            os.chown(path, -1, self._top.st_gid)
        with suppress(OSError):
            path.chmod(stat.S_IMODE(self._top.st_mode) & mask)

    def _make_folder(self, folder: Path) -> None:
        if folder == self._root or folder.is_dir():
            return
        self._make_folder(folder.parent)
        scratch = atomic.scratch_name(folder.parent)
        scratch.mkdir()
        self._share(scratch, 0o2777)  # The sticky bit is dropped, since anyone who pushes may have to evict.
        try:
            scratch.rename(folder)
        except OSError:
            scratch.rmdir()
            if not folder.is_dir():
                raise


def _put_in_place(scratch: Path, final: Path, overwrite: bool) -> bool:
    if not overwrite:
        try:
            os.link(scratch, final)  # unlike a rename it fails if the name is taken, on NFS too
            return True
        except OSError:  # The name is taken, or the disk has no hard links.
            if final.exists():
                return False
    scratch.replace(final)
    return True
