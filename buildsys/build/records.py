"""Keeps what each task did last time, in the project's ledger."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from buildsys.build.actions import FinishedAction
from cache.digest import digest_json
from cache.entry import DamagedEntry, Entry, NewerEntry, from_json
from cache.ledger import Ledger

_LONG = 20
_REPLACED = "replaced in the remote"
_LISTING = ("files", "inputs")


class Records:
    """For each task, the actions of its last run that got to the end."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lists: dict[str, Any] = {}
        """The long lists of files that this run has read or written, by digest."""
        self._added = False

    def entries(self, task: str) -> dict[str, Entry] | None:
        """The results by the action's name, or None if there is no record."""
        stored = self._ledger.get("entries", task)
        try:
            return None if stored is None else {name: from_json(entry) for name, entry in stored.items()}
        except (DamagedEntry, NewerEntry):
            return None

    def key_parts(self, task: str) -> dict[str, Any]:
        """The parts of each action's key. They list every sample, so they are read only to explain a change."""
        stored = self._ledger.get("facts", task) or {}
        return {name: _with_lists(parts, self._fetch) for name, parts in stored.items()}

    def save(self, task: str, actions: Iterable[FinishedAction]) -> None:
        by_name = {done.action.name: done for done in actions}
        parts = {name: _with_lists(done.parts.to_json(), self._set_aside) for name, done in by_name.items()}
        self._ledger.put("facts", {task: parts})
        self._ledger.remove(_REPLACED, [task])
        self._ledger.put("entries", {task: {name: done.entry.to_json() for name, done in by_name.items()}})

    def every_entry(self) -> Iterator[tuple[str, Entry]]:
        return ((task, entry) for task in self._ledger.keys("entries") for entry in (self.entries(task) or {}).values())

    def mark_replaced(self, tasks: Collection[str]) -> None:
        """Forgets the results of those tasks, and keeps the record of what went into them."""
        self._ledger.put(_REPLACED, dict.fromkeys(tasks, True))
        self._ledger.remove("entries", tasks)

    def was_replaced(self, task: str) -> bool:
        return bool(self._ledger.get(_REPLACED, task))

    def forget(self, tasks: Iterable[str]) -> None:
        tasks = list(tasks)
        self._ledger.remove("entries", tasks)
        self._ledger.remove("facts", tasks)

    def tidy(self) -> None:
        """Removes the lists that no task has any more."""
        if self._added:
            self._added = False
            stored = (parts for task in self._ledger.items("facts").values() for parts in task.values())
            listed = (each for parts in stored for part in _LISTING for each in parts[part].values())
            used = {each[0] for each in listed if isinstance(each, list)}
            self._ledger.remove("list", set(self._ledger.keys("list")) - used)

    def _set_aside(self, files: Any) -> Any:
        """A thousand recipes may share a thousand samples, so a long list is stored once, and stands as [digest]."""
        if not isinstance(files, dict) or len(files) < _LONG:
            return files
        if not (digest := next((each for each, known in list(self._lists.items()) if known == files), None)):
            if (digest := digest_json(files)) not in self._ledger.keys("list"):
                self._ledger.put("list", {digest: files})
                self._added = True
            self._lists[digest] = files
        return [digest]

    def _fetch(self, files: Any) -> Any:
        if not isinstance(files, list) or len(files) != 1:
            return files
        if files[0] not in self._lists and (stored := self._ledger.get("list", files[0])):
            self._lists[files[0]] = stored
        return self._lists.get(files[0], {})


def _with_lists(parts: dict[str, Any], swap: Callable[[Any], Any]) -> dict[str, Any]:
    return parts | {part: {name: swap(each) for name, each in parts[part].items()} for part in _LISTING}
