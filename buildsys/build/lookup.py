"""Follows a task's actions through the results that are known already, for `cache explain` and `cache push`."""

from contextlib import suppress
from typing import NamedTuple

from buildsys.build.actions import Actions, NoResult
from buildsys.build.records import Records
from buildsys.build.stages import Stages, Task
from buildsys.execute.keys import KeyParts, Keys
from buildsys.project.layout import open_ledger
from cache.entry import Entry
from cache.tiers import Cache
from toolchains.action import Action
from toolchains.envs.process import raise_if_stopping


class Found(NamedTuple):
    task: str
    action: Action
    parts: KeyParts
    entry: Entry | None


class _KnownResults(Actions):
    def __init__(self, task: str, keys: Keys, cache: Cache, found: list[Found]) -> None:
        super().__init__(task, keys)
        self._recorded = {
            each.key: each for each in (Records(open_ledger(keys.plan.root)).entries(task) or {}).values()
        }
        self._cache = cache
        self._found = found

    def result(self, action: Action, parts: KeyParts, timeout: float) -> Entry:
        if not (entry := self._recorded.get(parts.key)):
            with self._cache.store.lock(parts.key, raise_if_stopping):
                entry, _ = self._cache.get(parts.key, action.shareable) or (None, False)
        self._found.append(Found(self.task, action, parts, entry))
        if not entry:
            raise NoResult
        return entry


class Lookup:
    def __init__(self, keys: Keys, cache: Cache) -> None:
        self._keys = keys
        self._cache = cache
        self._stages = Stages(keys.plan)
        self._tried: set[Task] = set()

    def follow(self, last: Task) -> list[Found]:
        """Each action up to the first that has no result, on which all later keys depend. No task comes twice."""
        found: list[Found] = []

        def visit(task: Task, redo: bool) -> bool:
            if task not in self._tried:
                self._tried.add(task)
                with suppress(NoResult):
                    actions = _KnownResults(task.name, self._keys, self._cache, found)
                    self._stages.finished[task] = self._stages.run(task, actions)
            return task not in self._stages.finished

        self._stages.run_through(last, visit)
        return found
