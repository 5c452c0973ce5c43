"""Joins the local store and the remotes behind it into one cache."""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TypeVar

from cache import withdrawals
from cache.digest import ActionKey, Digest, digest_bytes
from cache.entry import Blob, Entry, Miss
from cache.remote import Remote, Tick, Unavailable
from cache.store import Lost, Store, WrongBytes

T = TypeVar("T")
Meter = Callable[[str, int], AbstractContextManager[Tick]]
"""A meter shows the progress of a transfer, given "fetching" or "pushing" and the number of bytes."""

_TRANSFERS_AT_ONCE = 4
_NO_LOG = b'# {"module": null}\nThis log may hold private data, so it stays on the machine that ran the tool.\n'


def no_meter(verb: str, size: int) -> AbstractContextManager[Tick]:
    return nullcontext(lambda size: None)


def _in_parallel(function: Callable[[Blob], T], blobs: Sequence[Blob]) -> list[T]:
    if len(blobs) < 2:
        return list(map(function, blobs))
    with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
        return list(pool.map(function, blobs))


class Cache:
    """Each run makes its own, which remembers what the run has found missing and has warned about."""

    def __init__(
        self, store: Store, remotes: Sequence[Remote], warn: Callable[[str], None], on_wait: Callable[[], None]
    ) -> None:
        self.store = store
        self.offered: set[ActionKey] = set()
        """For these keys, a remote that we push to has all that we can give it."""
        self.withdrawn: set[str] = set()
        """The results with these fingerprints have been replaced in a remote, so a local copy of one is a miss."""
        self._remotes = remotes
        self._warn = warn
        self._on_wait = on_wait
        self._lost: set[Digest] = set()
        self._expected: set[Digest] = set()
        """An entry has named each of these blobs, so the user is warned if one cannot be found."""
        self._unstored: dict[ActionKey, Entry] = {}
        """These results are kept in memory, since a later release's entry has their place in the store."""
        self._warned: set[str] = set()
        self._warning = threading.Lock()

    def get(self, key: ActionKey, shareable: bool) -> tuple[Entry, bool] | None:
        """Returns an entry and whether it came from a remote, but fetches no blob. Hold the key's lock."""
        entry = self._usable(self._unstored.get(key) or self.store.get(key), "the local cache")
        if entry and not (self.withdrawn and withdrawals.fingerprint(entry) in self.withdrawn):
            return entry, False
        for remote in self._remotes if shareable else ():
            with suppress(Unavailable):
                if entry := self._usable(remote.get(key), str(remote.address)):
                    self._keep(entry)
                    if remote.pushes:
                        with suppress(Unavailable):
                            remote.mark_used(entry)
                            self.offered.add(key)
                    return entry, True
        return None

    def put(self, entry: Entry, meter: Meter = no_meter, replace: bool = False) -> Entry:
        """Stores a tool's new result. Returns the entry to use, which is the remote's if another got there first."""
        self._lost -= {blob.digest for blob in entry.blobs}
        self.withdrawn.discard(withdrawals.fingerprint(entry))  # its tool has just given it again
        self._keep(entry)
        return self.share(entry, meter, fresh=True, replace=replace)

    def share(self, entry: Entry, meter: Meter = no_meter, fresh: bool = False, replace: bool = False) -> Entry:
        """Makes sure that a remote which we push to has a whole entry for this key, and returns the one to use."""
        for remote in (each for each in self._remotes if entry.shareable and each.pushes):
            with suppress(Unavailable):
                first = self.push(remote, entry, meter, fresh, replace)
                self.offered.add(entry.key)
                # We keep our own result if only its log differs, or if theirs has private files that we cannot fetch.
                if first and first.differences(entry) and first.private_blobs == entry.private_blobs:
                    self._keep(first)
                    return first
        return entry

    def push(self, remote: Remote, entry: Entry, meter: Meter, fresh: bool, replace: bool = False) -> Entry | None:
        """Returns the entry that the remote has afterwards, or None if it has none that we can use."""
        theirs = remote.get(entry.key)
        if theirs is Miss.NEWER:
            return None
        ours = entry if entry.log_is_shared else self._without_log(entry)
        # If a tool had to run again, the remote's blobs may be damaged even at the right size, so we resend them.
        again = {blob.digest for blob in ours.shared_blobs} if fresh else set()
        if isinstance(theirs, Entry) and not replace and self._send(remote, theirs.shared_blobs, again, meter):
            remote.mark_used(theirs)
            return theirs
        if not self._send(remote, ours.shared_blobs, again, meter):
            return None
        if replace:  # This comes first, since a kill in between must not leave the team with two results.
            remote.withdraw(theirs if isinstance(theirs, Entry) else None, entry)
        if remote.put(ours, overwrite=theirs is not Miss.ABSENT):
            return entry
        winner = remote.get(entry.key)
        return winner if isinstance(winner, Entry) else None

    def _without_log(self, entry: Entry) -> Entry:
        notice = Blob(digest_bytes(_NO_LOG), len(_NO_LOG))
        self.store.receive(notice, [_NO_LOG])
        return dataclasses.replace(entry, log=notice, log_is_shared=True)

    def learn_withdrawn(self) -> None:
        for remote in self._remotes:
            with suppress(Unavailable):
                self.withdrawn.update(remote.withdrawn())

    def copy_out(self, wanted: Iterable[tuple[Blob, Path]], meter: Meter = no_meter) -> None:
        """Writes each blob to its path. Raises Lost if one is gone, and the entry that named it is then a miss."""
        missing = [(blob, path) for blob, path in wanted if not self._copied(blob, path)]
        blobs = list(dict.fromkeys(blob for blob, _ in missing))
        if blobs and self._remotes:
            with meter("fetching", sum(blob.size for blob in blobs)) as tick:
                excused = _in_parallel(lambda blob: self._fetch(blob, tick), blobs)
                self._expected -= {blob.digest for blob, excuse in zip(blobs, excused, strict=True) if excuse}
        if lost := [blob.digest for blob, path in missing if not self._copied(blob, path)]:
            self._lost.update(lost)
            if self._expected.intersection(lost):
                self._warn_of_damage("a cached file is missing")
            raise Lost(lost[0])

    def _copied(self, blob: Blob, path: Path) -> bool:
        try:
            return self.store.copy_out(blob, path)
        except WrongBytes:
            self._warn_of_damage("a file in the local cache was damaged")
            return False

    def _fetch(self, blob: Blob, tick: Tick) -> bool:
        """Returns True if a remote could not be asked, in which case the user has already been warned."""
        unasked = False
        with self.store.lock(blob.digest, self._on_wait):
            for remote in self._remotes:
                try:
                    if not self.store.has(blob):
                        remote.fetch(blob, self.store, tick)
                except WrongBytes:
                    self._warn_of_damage(f"a file in {remote.address} was damaged")
                except Unavailable:
                    unasked = True
        return unasked

    def _send(self, remote: Remote, blobs: Sequence[Blob], again: set[Digest], meter: Meter) -> bool:
        """Uploads the blobs that the remote lacks and those in `again`. Returns whether it then has them all."""

        def lacks(blob: Blob) -> bool:
            return blob.digest in again or blob.digest in self._lost or not remote.has(blob)

        lacking = [blob for blob, needed in zip(blobs, _in_parallel(lacks, blobs), strict=True) if needed]
        if not lacking or not all(map(self.store.has, lacking)):
            return not lacking
        with meter("pushing", sum(blob.size for blob in lacking)) as tick:
            return all(_in_parallel(lambda blob: remote.send(blob, self.store.blob_path(blob), tick), lacking))

    def _usable(self, found: Entry | Miss, where: str) -> Entry | None:
        if found is Miss.DAMAGED:
            self._warn_of_damage(f"an entry in {where} was damaged")
        elif found is Miss.NEWER:
            self._warn_once("newer", f"{where} has entries from a later modelmake, which this one cannot use")
        if isinstance(found, Miss):
            return None
        if any(blob.digest in self._lost and not self.store.has(blob) for blob in found.blobs):
            return None
        self._expected.update(blob.digest for blob in found.shared_blobs)
        return found

    def _keep(self, entry: Entry) -> None:
        if not self.store.put(entry):
            self._unstored[entry.key] = entry

    def _warn_of_damage(self, what: str) -> None:
        self._warn_once("damage", f"{what}. What is needed is fetched or built again")

    def _warn_once(self, kind: str, message: str) -> None:
        with self._warning:
            if kind not in self._warned:
                self._warned.add(kind)
                self._warn(message)
