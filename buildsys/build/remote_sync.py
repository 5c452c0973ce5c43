"""Lets go of the results that someone has replaced in the team's remote, with `doit -a`."""

from collections.abc import Callable

from buildsys.build.records import Records
from cache.entry import Entry
from cache.store import Store
from toolchains.envs.process import raise_if_stopping


def drop_replaced(records: Records, store: Store, is_replaced: Callable[[Entry], bool]) -> set[str]:
    """From the local cache and from the records of the tasks that had them. Returns those tasks."""
    tasks = set()
    for task, entry in records.every_entry():
        if entry.shareable and is_replaced(entry):
            tasks.add(task)
            with store.lock(entry.key, raise_if_stopping):
                if isinstance(stored := store.get(entry.key), Entry) and not stored.differences(entry):
                    store.drop(entry.key)
    records.mark_replaced(tasks)
    return tasks
