"""Follows a task's actions through what is known already. It runs no tool."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from buildsys.build.actions import Trail, Unrecorded
from buildsys.build.records import Records
from buildsys.build.stages import Stages, Task
from buildsys.execute.keys import Facts, Keys
from buildsys.project.plan import Plan
from buildsys.project.state import open_ledger
from cache.entry import Entry
from cache.tiers import Cache
from toolchains.action import Action
from toolchains.envs.process import raise_if_stopping


@dataclass(frozen=True)
class Found:
    task: str
    action: Action
    facts: Facts
    entry: Entry | None


class Lookup:
    def __init__(self, plan: Plan, cache: Cache) -> None:
        self._keys = Keys(plan)
        self._records = Records(open_ledger(plan.root))
        self._stages = Stages(plan)
        self._cache = cache
        self._stuck: set[Task] = set()

    def follow(self, last: Task) -> Iterator[Found]:
        """Each action up to the first with no result, on which all later keys depend. No task comes twice."""
        for task in last.chain:
            if task in self._stuck:
                return
            if task in self._stages.finished:
                continue
            found: list[Found] = []
            trail = Trail(task.name, self._keys, self._records)
            perform = partial(trail.perform, get=partial(self._get, task.name, found))
            self._stuck.add(task)
            try:
                self._stages.finished[task] = {each: self._stages.step(task, each, perform) for each in task.variants}
            except Unrecorded:
                yield from found
                return
            self._stuck.remove(task)
            yield from found

    def _get(self, task: str, found: list[Found], action: Action, facts: Facts) -> Entry:
        recorded = (entry for entry in (self._records.entries(task) or {}).values() if entry.key == facts.key)
        if not (entry := next(recorded, None)):
            with self._cache.store.lock(facts.key, raise_if_stopping):
                entry, _ = self._cache.get(facts.key, action.shareable) or (None, False)
        found.append(Found(task, action, facts, entry))
        if not entry:
            raise Unrecorded
        return entry
