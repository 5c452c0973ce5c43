"""Gets an action's result: from a cache, or by running its tool, here or on a cluster."""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from buildsys.events import Listener
from buildsys.execute.environments import needed_from
from buildsys.execute.keys import KeyParts, Keys
from buildsys.execute.machine import Announce, Machine, OnProgress
from buildsys.execute.workspace import ActionFailed, InputChanged, Workspace
from buildsys.project.layout import FOLDER
from buildsys.project.plan import Plan
from buildsys.project.variants import PlannedVariant
from cache import size_estimate
from cache.backends import BackendError
from cache.backends.address import Address
from cache.entry import Entry
from cache.remote import Remote
from cache.store import Store
from cache.tiers import Cache, Meter, no_meter
from toolchains.action import Action, Program
from toolchains.envs import process
from toolchains.envs.process import raise_if_stopping
from toolchains.errors import Mistake, ToolFailure

if TYPE_CHECKING:
    from buildsys.execute.cluster.dispatch import Dispatcher


class Executed(NamedTuple):
    entry: Entry
    outcome: str
    """This is "ran", "cached" or "fetched"."""
    differed: list[str] | None = None
    """If the action was forced and had a stored result, these are the outputs that came out otherwise."""


class Executor:
    def __init__(self, keys: Keys, listener: Listener, force: bool = False) -> None:
        plan = keys.plan
        self.cache = open_cache(plan, listener.warn)
        self._machine = Machine(plan, keys.sdks, self.cache.store)
        self._plan = plan
        self.keys = keys
        self.listener = listener
        self.force = force
        self._settled: set[str] = set()
        """Keys that this run has already forced or pushed."""
        self._failed: dict[tuple[str, float], ActionFailed] = {}
        self._expected: set[PlannedVariant] = set()
        self._cluster: Dispatcher | None = None
        if plan.settings.cluster.scheduler:
            from buildsys.execute.cluster import dispatch

            self._cluster = dispatch.Dispatcher(keys, self.cache, listener.warn)

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()
        self._machine.close()
        close_store(self._plan, self.cache.store)

    def expect(self, stage: str, variants: Sequence[PlannedVariant]) -> None:
        """Gets the later stages' tools ready, since a tool of that stage has started."""
        if not self._cluster and not self._expected.issuperset(variants):
            self._expected.update(variants)
            self._machine.expect(partial(needed_from, stage, variants))

    def spare_cores(self) -> float:
        """How many more tools could start here at once. With a cluster, none counts."""
        return 0 if self._cluster else max(0, self._machine.capacity.spare_slots())

    def slots(self) -> int:
        """How many tools the cluster runs at once. It is 0 if there is no cluster, or if it cannot be used."""
        return self._cluster.slots() if self._cluster else 0

    def where(self, parts: KeyParts) -> str:
        """Gives " on WORKER" for a tool that has started on the cluster, and nothing for one that runs here."""
        worker = self._cluster.workers.get(parts.key) if self._cluster else None
        return f" on {worker}" if worker else ""

    def has(self, action: Action, parts: KeyParts) -> bool:
        with self.cache.store.lock(parts.key, process.raise_if_stopping):
            return self.cache.get(parts.key, action.shareable) is not None

    def result(self, task: str, action: Action, parts: KeyParts, timeout: float, announce: Announce) -> Executed:
        key, meter = parts.key, partial(self.listener.transfer, task)
        with self.cache.store.lock(key, process.raise_if_stopping):
            stored, fetched = self.cache.get(key, action.shareable) or (None, False)
            unfit = stored is not None and stored.outputs.keys() != set(action.outputs)
            if stored and not unfit and (key in self._settled or not self.force):
                if not fetched and key not in self._settled:
                    stored = self.cache.share(stored, meter)
                self._settled.add(key)
                return Executed(stored, "fetched" if fetched else "cached")
            # Not stored, but variants that share a failed action need not all wait for it to fail.
            if failure := self._failed.get((key, timeout)):
                raise failure
            try:
                on_progress = partial(self.listener.progress, task, action.name)
                entry = self.execute(action, parts, timeout, announce, meter, on_progress)
            except InputChanged as path:
                self.keys.forget(str(path))
                raise
            except (ActionFailed, Mistake, ToolFailure) as error:
                failure = self._failed[key, timeout] = ActionFailed.of(error)
                raise failure from None
            self._settled.add(key)
            differed = entry.differences(stored) if stored and self.force else None
            return Executed(self.cache.put(entry, meter, replace=self.force or unfit), "ran", differed)

    def execute(
        self,
        action: Action,
        parts: KeyParts,
        timeout: float,
        announce: Announce,
        meter: Meter = no_meter,
        on_progress: OnProgress = lambda _: None,
    ) -> Entry:
        """Runs the tool, and puts its files into the store. Storing the entry is left to the caller."""
        if self._cluster and self._cluster.takes(action):
            return self._cluster.run(action, parts, timeout, announce, meter)

        def stage(workspace: Workspace) -> None:
            workspace.stage(
                partial(os.path.join, self._plan.root), parts.files, partial(self.cache.copy_out, meter=meter)
            )

        code = self.keys.code.files(action.worker)
        entry = self._machine.run(action, parts.key, code, stage, timeout, announce, on_progress)
        # It runs where it is, so it may have been replaced meanwhile.
        file = action.tool.file if isinstance(action.tool, Program) else None
        if file and self.keys.current(file.path) != parts.files[file.label][file.path]:
            raise InputChanged(file.path)
        return entry


_TRIMMED_SHARE = 0.9
"""The cache is trimmed to this share of its limit, so that the next few builds need not trim it again."""


def open_cache(plan: Plan, warn: Callable[[str], None]) -> Cache:
    settings, remotes = plan.settings, []
    try:
        store = Store(settings.cache_dir)
    except OSError as error:
        store = Store(plan.root / FOLDER / "cache")
        warn(f"the cache {settings.cache_dir} cannot be written ({error.strerror}); new results go to {FOLDER}/cache")
        remotes.append(Remote(Address(str(settings.cache_dir)), False, lambda message: None, raise_if_stopping))
    if settings.remote:
        location = settings.remote.location
        if settings.push and "://" not in location and not os.path.exists(os.path.dirname(location)):
            warn(f"the remote cache {location} and the folder above it do not exist, and will be made. Is it mounted?")
        remotes.append(Remote(settings.remote, settings.push, warn, raise_if_stopping))
    elif settings.push:
        warn("MODELMAKE_REMOTE_PUSH is set, but there is no remote.\nFix: set MODELMAKE_REMOTE")
    return Cache(store, remotes, warn, raise_if_stopping)


def close_store(plan: Plan, store: Store) -> None:
    store.close()
    most = plan.settings.max_size
    if not store.added or (size_estimate.add(store.root, sum(store.added)) or math.inf) <= most:
        return
    from cache import upkeep

    with suppress(OSError, BackendError):
        view = upkeep.StoreView.at(store.root)
        if (size := upkeep.stats(view).size) > most:
            upkeep.collect(view, int(most * _TRIMMED_SHARE), None, time.time)
            size = upkeep.stats(view).size
        size_estimate.reset(store.root, size)
