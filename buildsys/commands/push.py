"""`modelmake cache push`"""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from buildsys.build.lookup import Lookup
from buildsys.build.stages import tasks_of
from buildsys.console.terminal import Terminal
from buildsys.execute.keys import Keys
from buildsys.execute.sealing import is_unsealed_report
from buildsys.project import plan
from buildsys.project.settings import Settings
from buildsys.text import counted
from cache import layout
from cache.backends.address import Address
from cache.digest import ActionKey
from cache.entry import Entry, Miss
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
        entries = {entry.key: (label, entry) for label, entry in found}
        shareable = [entry for _, entry in entries.values() if entry.shareable and not is_unsealed_report(entry)]

        def push(entry: Entry) -> Entry | None:
            return cache.push(remote, entry, partial(terminal.transfer, entries[entry.key][0]), fresh=False)

        pool = ThreadPoolExecutor(_ENTRIES_AT_ONCE)
        try:
            results = list(zip(shareable, pool.map(push, shareable), strict=True))
            left_out = [ours.key for ours, theirs in results if theirs is None]
            lacking = [entries[key][0] for key in left_out if remote.get(key) is not Miss.NEWER]
        except Unavailable:
            raise ToolFailure(f"the remote cache {remote.address} {remote.trouble}") from None
        except (KeyboardInterrupt, SystemExit):
            process.stop_all()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    sent = sum(theirs is ours for ours, theirs in results)
    lines = [
        f"pushed {counted(sent, 'result')} to {remote.address}; it had {len(results) - sent - len(left_out)} already"
    ]
    if newer := len(left_out) - len(lacking):
        lines.append(f"left out {newer} whose keys belong to a later modelmake")
    if local := sum(not entry.shareable for _, entry in entries.values()):
        lines.append(f"left out {local} of commands with neither tool nor sdk")
    if unsealed := len(entries) - len(shareable) - local:
        lines.append(f"left out {unsealed} of wrapped validators, in which an earlier modelmake may have left secrets")
    if lacking:
        lines += [
            f"left out {len(lacking)} whose files are not in the local cache:",
            *(f"  {each}" for each in lacking),
        ]
        raise ToolFailure("\n".join([*lines, "Fix: push from the machine that built them, or run `doit -a` first"]))
    return "\n".join(lines)


def _stored(store: Store) -> Iterator[tuple[str, Entry]]:
    for stored in Shelf.at(store.root).listing(layout.ENTRIES):
        if isinstance(entry := store.get(ActionKey(stored.name)), Entry):
            yield entry.key, entry


def _built(project: plan.Plan, cache: Cache, warn: Callable[[str], None]) -> Iterator[tuple[str, Entry]]:
    """The results of the recipes as they stand. The local cache also holds other projects' models."""
    lookup = Lookup(Keys(project), cache)
    for task in tasks_of(project).values():
        try:
            yield from ((f"{each.task} {each.action.name}", each.entry) for each in lookup.follow(task) if each.entry)
        except Mistake as mistake:
            warn(f"{task.name} is left out: {mistake}")
