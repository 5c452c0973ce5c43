"""Keeps doit's state in our ledger. Its own backends lose records, or refuse a second process."""

from pathlib import Path
from typing import Any

from buildsys.project.layout import STAGES

_KIND = "doit"


class Backend:
    desc = "SQLite in .modelmake/, written through"

    def __init__(self, name: str, codec: Any, *, module_name: str | None = None) -> None:
        # doit imports this module for every project, ours or not, so the rest is imported only now.
        from buildsys.project.state import open_ledger

        self.name = name
        self._ledger = open_ledger(Path.cwd())
        self._tasks = self._ledger.items(_KIND)

    def get(self, task: str, key: str) -> Any:
        return self._tasks.get(task, {}).get(key)

    def in_(self, task: str) -> bool:
        return task in self._tasks

    def set(self, task: str, key: str, value: Any) -> None:
        if task.partition(":")[0] in STAGES:  # Our own keys judge those tasks.
            return
        self._tasks.setdefault(task, {})[key] = value
        self._ledger.put(_KIND, {task: self._tasks[task]})

    def remove(self, task: str) -> None:
        self._tasks.pop(task, None)
        self._ledger.remove(_KIND, [task])

    def remove_all(self) -> None:
        self._ledger.remove(_KIND, self._tasks)
        self._tasks = {}

    def dump(self) -> None:
        """Everything is already written."""
