"""Counts, checks and trims a store, local or remote."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from cache import atomic, layout
from cache.backends import Backend, Stored
from cache.backends.folder import FolderBackend
from cache.digest import ActionKey, digest_chunks
from cache.entry import Miss, parse
from cache.leases import leased
from cache.locks import remove_if_idle
from cache.remote import read_entry
from cache.store import LOCKS

_DIGEST = re.compile(r"[0-9a-f]{32}")
_READS_AT_ONCE = 8
_PUSH_SECONDS = 3600
"""A remote cannot know who is pushing, so a blob this young may still be waiting for its entry."""


@dataclass(frozen=True)
class StoreView:
    """Gives clean-up one view of a store's files, whether the store is local or remote."""

    backend: Backend
    local: Path | None = None

    @classmethod
    def at(cls, root: Path) -> "StoreView":
        return cls(FolderBackend(root, create=True), root)

    def listing(self, kind: str) -> list[Stored]:
        """Lists the entries or the blobs, and leaves out any file that we could not have written."""
        found = self.backend.list(kind)
        return [each for each in found if _DIGEST.fullmatch(each.name) and each.path == layout.path_of(kind, each.name)]

    def unfinished(self) -> list[Stored]:
        """Lists the files that are being written to a remote, or that a killed writer left there."""
        found = self.backend.list(layout.SCRATCH)
        return [each for each in found if atomic.is_scratch(each.path.removeprefix(f"{layout.SCRATCH}/"))]

    def entries(self, listed: Iterable[Stored]) -> Iterator[tuple[Stored, bytes]]:
        def read(stored: Stored) -> tuple[Stored, bytes] | None:
            with suppress(FileNotFoundError):
                return stored, read_entry(self.backend, stored.path)
            return None

        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            yield from filter(None, pool.map(read, listed))

    def in_use(self) -> AbstractContextManager[set[str]]:
        return leased(self.local / layout.SCRATCH) if self.local else nullcontext(set())


@dataclass(frozen=True)
class Totals:
    entries: int
    blobs: int
    size: int

    @classmethod
    def of(cls, entries: list[Stored], blobs: list[Stored]) -> "Totals":
        return cls(len(entries), len(blobs), sum(each.size for each in entries + blobs))


def stats(store: StoreView) -> Totals:
    return Totals.of(store.listing(layout.ENTRIES), store.listing(layout.BLOBS))


def verify(store: StoreView) -> tuple[Totals, Totals]:
    """Reads everything, and evicts what is damaged. Returns what was there, and what was evicted."""

    def is_damaged(blob: Stored) -> bool:
        with suppress(FileNotFoundError):
            return digest_chunks(store.backend.read(blob.path)) != blob.name
        return False

    # We list the entries first, so that the blobs of every entry that we see are there when we list the blobs.
    entries, blobs = store.listing(layout.ENTRIES), store.listing(layout.BLOBS)
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        bad_blobs = [blob for blob, damaged in zip(blobs, pool.map(is_damaged, blobs), strict=True) if damaged]
    damaged_names = {blob.name for blob in bad_blobs}
    sound_names = {blob.name for blob in blobs} - damaged_names

    def is_sound(stored: Stored, raw: bytes) -> bool:
        entry = parse(raw, ActionKey(stored.name))
        if isinstance(entry, Miss):
            return entry is Miss.NEWER
        if store.local:  # A local entry may lack the blobs that nobody has fetched.
            return not any(blob.digest in damaged_names for blob in entry.blobs)
        return all(blob.digest in sound_names for blob in entry.shared_blobs)

    bad_entries = [stored for stored, raw in store.entries(entries) if not is_sound(stored, raw)]
    for stored in bad_entries + bad_blobs:
        store.backend.delete(stored.path)
    return Totals.of(entries, blobs), Totals.of(bad_entries, bad_blobs)


def _names_in(raw: bytes) -> set[str]:
    """Finds anything that looks like a digest, so that an entry of a later format keeps its blobs too."""
    return set(_DIGEST.findall(raw.decode("latin-1")))


def collect(store: StoreView, max_size: int | None, max_age: float | None, clock: Callable[[], float]) -> Totals:
    """Removes the least recently used entries until both limits hold, and blobs that no entry names.

    Returns what was removed. What a running build uses is spared, whatever the limits.
    """
    now = clock()
    # 1. a build leases a blob  2. stores it  3. stores its entry  4. ends its lease
    # We look in the same order: a blob that we list is then in the leases that we read, or in the entries.
    blobs = {blob.name: blob for blob in store.listing(layout.BLOBS)}
    with store.in_use() as in_use:
        spared = set(in_use)
    entries = {stored: _names_in(raw) & blobs.keys() for stored, raw in store.entries(store.listing(layout.ENTRIES))}
    users = Counter(name for names in entries.values() for name in names)
    if not store.local:
        spared |= {name for name, blob in blobs.items() if not users[name] and now - blob.modified < _PUSH_SECONDS}

    size = sum(each.size for each in entries) + sum(blobs[name].size for name in blobs if users[name] or name in spared)
    doomed = []
    for stored in sorted(entries, key=lambda each: each.modified):
        too_old = max_age is not None and now - stored.modified >= max_age
        if stored.name not in spared and (too_old or (max_size is not None and size > max_size)):
            doomed.append(stored)
            users.subtract(entries[stored])
            size -= stored.size + sum(blobs[name].size for name in entries[stored] - spared if not users[name])

    # Entries are removed before blobs, so that a kill leaves no entry without its blobs.
    removed_entries = _remove(store, doomed)
    kept = entries.keys() - set(removed_entries)
    newer = [stored for stored in store.listing(layout.ENTRIES) if stored not in kept]
    spared = spared.union(*(entries[stored] for stored in kept), *(_names_in(raw) for _, raw in store.entries(newer)))
    removed_blobs = _remove(store, [blob for name, blob in blobs.items() if name not in spared])
    _remove_leftovers(store, now)
    return Totals.of(removed_entries, removed_blobs)


def _remove(store: StoreView, doomed: list[Stored], batch: int = 200) -> list[Stored]:
    removed = []
    for start in range(0, len(doomed), batch):
        with store.in_use() as in_use, ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            idle = [stored for stored in doomed[start : start + batch] if stored.name not in in_use]
            list(pool.map(store.backend.delete, [stored.path for stored in idle]))
            removed += idle
    return removed


def _remove_leftovers(store: StoreView, now: float) -> None:
    """Removes the lock files and unfinished uploads that earlier runs left behind."""
    if store.local:
        for path in filter(Path.is_file, (store.local / LOCKS).glob("*")):
            with suppress(FileNotFoundError):
                if _DIGEST.fullmatch(path.name.removesuffix(".held")) and not path.stat().st_size:
                    remove_if_idle(path)
        return
    for stored in store.unfinished():
        if now - stored.modified > _PUSH_SECONDS:
            store.backend.delete(stored.path)
