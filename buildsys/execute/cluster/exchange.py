"""The store through which a build and its workers pass files. It holds blobs only, samples among them."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from buildsys.project.cluster import STORE
from buildsys.project.settings import FILE, Settings
from cache import layout
from cache.backends import BackendError
from cache.backends.address import Address
from cache.entry import Blob
from cache.remote import Remote, TimeBudget, Unavailable
from cache.store import Lost, Store
from cache.tiers import Cache, Meter, no_meter
from cache.upkeep import StoreView
from toolchains.envs.process import raise_if_stopping
from toolchains.errors import Mistake, ToolFailure

_AT_ONCE = 4
_LEAST_SECONDS = 30
"""The store gets at least this many seconds, since a build cannot go on without it as it can without a cache."""

_sending: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
"""Locks by the first letters of a digest, so that two tasks with the same input do not both send it."""


class StoreTrouble(ToolFailure):
    def __init__(self, address: Address, trouble: object) -> None:
        super().__init__(f"the cluster's store {address} {trouble}.\nFix: check {STORE} or [cluster], and its rights")


def store_of(settings: Settings) -> Address:
    if not (store := settings.cluster.store):
        raise Mistake(
            "the cluster has no store to pass files through.\n"
            f"Fix: set {STORE}, or store in [cluster] of {FILE}, to a folder or a bucket that the workers may write"
        )
    if "://" not in store.location:
        try:
            TimeBudget(_LEAST_SECONDS, raise_if_stopping).call(lambda: _check_folder(store.location))
        except BackendError as error:
            raise StoreTrouble(store, error) from None
    return store


def _check_folder(path: str) -> None:
    """Only the last folder is made: in place of a missing mount, samples would pile up where no worker looks."""
    if not os.path.exists(path):
        if not os.path.isdir(os.path.dirname(path)):
            raise BackendError("does not exist, nor does the folder above it. It may not be mounted")
    elif not os.path.isdir(path):
        raise BackendError("is not a folder")
    elif not os.access(path, os.W_OK):
        raise BackendError("cannot be written")


class Exchange:
    """Each action gets its own, so that a store that failed once is tried again. Its methods raise StoreTrouble."""

    def __init__(self, address: Address, local: Store, on_wait: Callable[[], None], meter: Meter = no_meter) -> None:
        lenient = replace(address, timeout=max(address.timeout, _LEAST_SECONDS))
        self._remote = Remote(lenient, True, lambda warning: None, on_wait)
        self._cache = Cache(local, [self._remote], lambda warning: None, on_wait)
        self._meter = meter

    def lacking(self, blobs: Iterable[Blob]) -> list[Blob]:
        wanted = list(dict.fromkeys(blobs))
        with self._transfers() as pool:
            return [blob for blob, has in zip(wanted, pool.map(self._remote.has, wanted), strict=True) if not has]

    def send(self, sources: Mapping[Blob, Path]) -> list[Blob]:
        """Sends the blobs that the store lacks, and gives those whose source holds something else."""
        lacking = self.lacking(sources)
        with self._meter("sending", sum(blob.size for blob in lacking)) as tick, self._transfers() as pool:

            def send(blob: Blob) -> bool:
                with _sending[blob.digest[:3]]:
                    return self._remote.has(blob) or self._remote.send(blob, sources[blob], tick)

            return [blob for blob, sent in zip(lacking, pool.map(send, lacking), strict=True) if not sent]

    def copy_out(self, wanted: Iterable[tuple[Blob, Path]]) -> None:
        """Verifies the blobs and keeps them in the local store. A damaged one is removed there, and raises Lost."""
        try:
            self._cache.copy_out(wanted, self._meter)
        except Lost:
            if self._remote.trouble:
                raise StoreTrouble(self._remote.address, self._remote.trouble) from None
            raise

    @contextmanager
    def _transfers(self) -> Iterator[ThreadPoolExecutor]:
        try:
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                yield pool
        except Unavailable:
            raise StoreTrouble(self._remote.address, self._remote.trouble) from None


def remove_older(address: Address, before: float) -> tuple[list[int], list[int]]:
    """Gives the sizes of the removed files, and of the kept ones. A running build sends again what it needs."""
    try:
        view = StoreView(address.open())
        if view.listing(layout.ENTRIES):
            raise Mistake(f"{address} is a cache, with results in it.\nFix: give the cluster a store of its own")
        files = view.listing(layout.BLOBS) + view.unfinished()
        old = [each for each in files if each.modified <= before]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(view.backend.delete, [each.path for each in old]))
    except BackendError as error:
        raise StoreTrouble(address, error) from None
    return [each.size for each in old], [each.size for each in files if each.modified > before]
