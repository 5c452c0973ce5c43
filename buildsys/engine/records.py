"""What each task did last time, and what has been pushed."""

import time
from collections.abc import Iterable
from typing import Any

from buildsys.engine.job import Done
from cache.entry import DamagedEntry, Entry, NewerEntry, from_json
from cache.ledger import Ledger

_DAY = 24 * 3600


class Records:
    """For each task, the actions of its last run that got to the end."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def entries(self, task: str) -> dict[str, Entry] | None:
        """By action name. None if there is no record."""
        stored = self._ledger.get("entries", task)
        try:
            return None if stored is None else {name: from_json(entry) for name, entry in stored.items()}
        except (DamagedEntry, NewerEntry):
            return None

    def facts(self, task: str) -> dict[str, Any]:
        """By action name. They list every sample, so they are apart, and read only to explain a change."""
        return dict(self._ledger.get("facts", task) or {})

    def save(self, task: str, actions: Iterable[Done]) -> None:
        by_name = {done.action.name: done for done in actions}
        self._ledger.put("facts", {task: {name: done.facts.to_json() for name, done in by_name.items()}})
        self._ledger.put("entries", {task: {name: done.entry.to_json() for name, done in by_name.items()}})

    def forget(self, tasks: Iterable[str]) -> None:
        tasks = list(tasks)
        self._ledger.remove("entries", tasks)
        self._ledger.remove("facts", tasks)


class Pushes:
    """When each key was last offered to one remote, so that a run with nothing to do need not ask it."""

    def __init__(self, ledger: Ledger, remote: str) -> None:
        self._ledger = ledger
        self._kind = f"pushed to {remote}"
        self._times = ledger.items(self._kind)

    def due(self, entries: Iterable[Entry]) -> list[Entry]:
        return [each for each in entries if each.shareable and time.time() - self._times.get(each.key, 0) > _DAY]

    def note(self, keys: Iterable[str]) -> None:
        now = dict.fromkeys(keys, time.time())
        self._times |= now
        self._ledger.put(self._kind, now)
