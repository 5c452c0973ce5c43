"""Which files in `build/` are ours. Every write and every removal there goes through this module.

Users keep files of their own in `build/`, and so do other tools. So the ledger records each file that we write, and
only those are ever replaced or removed. A run with nothing to do uses this too, so it imports nothing heavy.
"""

import os
import posixpath
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from buildsys.build import recognition
from buildsys.project.file_queries import listing
from buildsys.project.layout import BUILD, FOLDER, MANIFEST, PACKAGES, is_variant_folder, lock_file, open_ledger
from cache import atomic
from cache.digest import Digest, digest_bytes
from cache.locks import locked
from cache.memo import DigestMemo
from toolchains.errors import Mistake

Written = Mapping[str, str | None]
"""The digest that each file of ours had, by its name. It is None until the file is finished."""


def _kind(folder: str) -> str:
    return f"written in {digest_bytes(folder.encode(errors='surrogateescape'))}, format 1"


class OwnFiles:
    """Every folder and path that it takes is relative to the project's folder."""

    def __init__(self, root: Path, memo: DigestMemo, cache_dir: Path | None = None) -> None:
        self._root = root
        self._memo = memo
        self._cache_dir = cache_dir
        self._ledger = open_ledger(root)

    def within(self, folder: str) -> Written:
        """Our files that are in that folder now."""
        names, recorded = listing(self._root / folder), self._ledger.items(_kind(folder))
        present = {name: recorded[name] for name in names if name in recorded and self._is_file(folder, name)}
        # A user who edits an output leaves the others. If those have all gone, the folder was made anew.
        if len(present) == 1 < len(recorded) and self._is_edited(folder, *next(iter(present.items()))):
            self._ledger.remove(_kind(folder), recorded)
            present = {}
        # The ledger may have been deleted, or the folder may have been built elsewhere.
        foreign = MANIFEST in names and self._is_edited(folder, MANIFEST, present.get(MANIFEST, ""))
        if foreign or not present or folder in (BUILD, PACKAGES):
            unknown = [name for name in names if name not in present and self._is_file(folder, name)]
            if found := recognition.recognised(self._root, folder, unknown, self._memo, self._cache_dir):
                self._ledger.put(_kind(folder), found)
                present |= found
        return present | dict.fromkeys(filter(atomic.is_scratch, names))

    def folders(self, top: str) -> list[str]:
        """The folders that hold files of ours: first the variants' folders in `top`, and then `top` itself."""
        inner = (f"{top}/{name}" for name in listing(self._root / top) if is_variant_folder(name))
        return [folder for folder in (*inner, top) if self.within(folder)]

    def of_no_recipe(self, recipes: Collection[str]) -> Iterator[str]:
        """The folders in `build/` that hold files of ours and belong to none of those recipes."""
        others = (f"{BUILD}/{name}" for name in sorted(set(listing(self._root / BUILD)).difference(recipes)))
        return (top for top in others if top != PACKAGES and self.folders(top))

    def has(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        return os.path.lexists(self._root / path) and name in self.within(folder)

    def require(self, folder: str, names: Collection[str]) -> None:
        """Raises Mistake if a user's file has one of those names."""
        with suppress(Mistake):
            self._claim(folder, names)
            return
        with self._locked(folder, names):  # Another run may have been writing that file.
            self._claim(folder, names)

    @contextmanager
    def writing(self, folder: str, files: Written) -> Iterator[None]:
        """The block may replace the files of those names. Raises Mistake."""
        with self._locked(folder, files):
            ours = self._claim(folder, files)
            for name in files.keys() & ours.keys():
                self._save_edits(folder, name, ours[name])
            # This comes first, so that a kill leaves no file unrecorded.
            self._ledger.put(_kind(folder), dict.fromkeys(files))
            try:
                yield
            except BaseException:
                files = dict.fromkeys(files)
                raise
            finally:
                written = {name: digest or self._digest(folder, name) for name, digest in files.items()}
                self._ledger.put(_kind(folder), {name: digest for name, digest in written.items() if digest})
                self._ledger.remove(_kind(folder), [name for name, digest in written.items() if not digest])

    def write(self, folder: str, files: Mapping[str, bytes]) -> None:
        with self.writing(folder, {name: digest_bytes(data) for name, data in files.items()}):
            for name, data in files.items():
                atomic.write(self._root / folder / name, data)

    def remove(self, folder: str, names: Collection[str] | None = None, keep: Collection[str] = ()) -> None:
        """Removes our files of those names, or all of ours but `keep`."""
        if not os.path.isdir(self._root / folder):
            return
        with self._locked(folder, names or ()):
            ours = self.within(folder)
            doomed = [name for name in ours if name not in keep and (names is None or name in names)]
            # A kill must not leave a manifest without its files.
            for name in sorted(doomed, key=lambda name: name != MANIFEST):
                self._save_edits(folder, name, ours[name])
                (self._root / folder / name).unlink(missing_ok=True)
            self._ledger.remove(_kind(folder), doomed)

    def remove_file(self, path: str) -> None:
        if os.path.lexists(self._root / path):
            self.remove(posixpath.dirname(path), [posixpath.basename(path)])

    def remove_if_empty(self, folder: str) -> None:
        with suppress(OSError):  # A link to a folder gives this error too.
            (self._root / folder).rmdir()

    def _locked(self, folder: str, names: Collection[str]) -> AbstractContextManager[None]:
        """Keeps a run from seeing another's file before its record. Archives take long, so each has its own lock."""
        what = posixpath.join(folder, *names) if folder == PACKAGES else folder
        return locked(lock_file(self._root, f"files of {what}"))

    def _claim(self, folder: str, names: Collection[str]) -> Written:
        """Our files in the folder. Raises Mistake if another has one of those names."""
        ours = dict(self.within(folder))
        for name in (name for name in names if name not in ours and os.path.lexists(self._root / folder / name)):
            # A log of a plug-in's action has a name that recognition does not know.
            if not (self._is_file(folder, name) and recognition.is_log(self._root / folder / name)):
                raise Mistake(
                    f"{folder}/{name} is in the way: modelmake needs that name, and did not write what is there.\n"
                    "Fix: move it out of build/, or delete it"
                )
            ours[name] = self._digest(folder, name)
        return ours

    def _is_file(self, folder: str, name: str) -> bool:
        """We write no links, so a link is never ours."""
        path = os.path.join(self._root, folder, name)
        return os.path.isfile(path) and not os.path.islink(path)

    def _digest(self, folder: str, name: str) -> Digest | None:
        return self._memo.current(self._root, f"{folder}/{name}")

    def _is_edited(self, folder: str, name: str, written: str | None) -> bool:
        return written is not None and self._digest(folder, name) not in (written, None)

    def _save_edits(self, folder: str, name: str, written: str | None) -> None:
        """Keeps a copy of an output that the user has edited, since those bytes are the user's."""
        if self._is_edited(folder, name, written):
            saved = self._root / FOLDER / "edited" / str(self._digest(folder, name)) / name
            saved.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # Another run has just removed it.
                shutil.copyfile(self._root / folder / name, saved)
