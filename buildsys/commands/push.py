"""`modelmake cache push`"""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from buildsys.console.terminal import Terminal
from buildsys.console.text import counted
from buildsys.engine.lookup import Lookup
from buildsys.engine.stages import tasks_of
from buildsys.project import plan
from buildsys.project.settings import Settings
from cache import layout
from cache.backends.address import Address
from cache.digest import ActionKey
from cache.entry import Entry
from cache.remote import Remote, Unavailable
from cache.store import Store
from cache.tiers import Cache
from cache.upkeep import Shelf
from toolchains.envs import process
from toolchains.errors import Mistake, ToolFailure

_ENTRIES_AT_ONCE = 2


def remote_of(settings: Settings) -> Address:
    if not settings.remote:
        raise Mistake("there is no remote.\nFix: set MODELMAKE_REMOTE, or remote in [cache] of modelmake.toml")
    return settings.remote


def run(every: bool) -> str:
    project = plan.open_here(recipes=not every)
    remote = Remote(remote_of(project.settings), True, lambda message: None, process.raise_if_stopping)
    with closing(Terminal(sys.stdout, sys.stderr)) as terminal, closing(Store(project.settings.cache_dir)) as store:
        cache = Cache(store, [], terminal.warn, process.raise_if_stopping)
        found = _stored(store) if every else _built(project, cache, terminal.warn)
        entries = list({entry.key: entry for entry in found}.values())
        shareable = [entry for entry in entries if entry.shareable]

        def push(entry: Entry) -> Entry | None:
            return cache.push(remote, entry, partial(terminal.transfer, entry.key[:8]), fresh=False)

        pool = ThreadPoolExecutor(_ENTRIES_AT_ONCE)
        try:
            results = list(zip(shareable, pool.map(push, shareable), strict=True))
        except Unavailable:
            raise ToolFailure(f"the remote cache {remote.address} {remote.trouble}") from None
        except (KeyboardInterrupt, SystemExit):
            process.stop_all()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    sent = sum(theirs is ours for ours, theirs in results)
    failed = sum(theirs is None for _, theirs in results)
    lines = [f"pushed {counted(sent, 'result')} to {remote.address}; it had {len(results) - sent - failed} already"]
    if failed:
        lines.append(f"left out {failed}: their files are not in the local cache, or a later modelmake owns their keys")
    if local := len(entries) - len(shareable):
        lines.append(f"left out {local} of commands with neither tool nor sdk")
    return "\n".join(lines)


def _stored(store: Store) -> Iterator[Entry]:
    for stored in Shelf.at(store.root).listing(layout.ENTRIES):
        if isinstance(entry := store.get(ActionKey(stored.name)), Entry):
            yield entry


def _built(project: plan.Plan, cache: Cache, warn: Callable[[str], None]) -> Iterator[Entry]:
    """What the recipes give as they stand. The local cache also holds other projects' models."""
    lookup = Lookup(project, cache)
    for task in tasks_of(project).values():
        try:
            yield from (found.entry for found in lookup.follow(task) if found.entry)
        except Mistake as mistake:
            warn(f"{task.name} is left out: {mistake}")
