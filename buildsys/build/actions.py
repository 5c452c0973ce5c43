"""The actions of one task, in order: replayed from its record, or performed for real.

Both go through the same driver code and the same keys, so what `doit info` says is what a run does.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from buildsys.build import freshness
from buildsys.build.job import Done
from buildsys.build.records import Records
from buildsys.events import ActionEvent, Listener
from buildsys.execute.keys import Facts, Keys
from buildsys.execute.workspace import ActionFailed
from buildsys.project.layout import STAGE_TABLES
from cache.entry import Entry
from toolchains.action import Action
from toolchains.envs import process
from toolchains.errors import Mistake
from toolchains.options import Options

T = TypeVar("T")


class HeadStarts(Generic[T]):
    """A result, or an exception, waits until it is taken. So a task ends as it would have without a head start."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor()
        self._waiting: dict[str, Future[T]] = {}
        self._closed = False

    def start(self, key: str, work: Callable[[], T]) -> None:
        def run() -> T:
            with process.stopping_when(lambda: self._closed):
                return work()

        if key not in self._waiting:
            self._waiting[key] = self._pool.submit(run)

    def take(self, key: str) -> T | None:
        """None if it was not started."""
        return self._waiting.pop(key).result() if key in self._waiting else None

    def close(self) -> list[T]:
        """Stops the work that nobody took, and gives the results of what had already ended."""
        self._closed = True
        self._pool.shutdown()
        return [each.result() for each in self._waiting.values() if each.exception() is None]


if TYPE_CHECKING:
    from buildsys.execute.executor import Executor

_Attempt = tuple[ActionEvent, Entry | ActionFailed]


class Unrecorded(Exception):
    """An action has no result to hand, and its tool may not be started."""


class Trail:
    def __init__(self, task: str, keys: Keys, records: Records) -> None:
        self.task = task
        self.actions: dict[str, Done] = {}
        """By key, so that an action asked for twice is done once."""
        self._keys = keys
        self._records = records

    def perform(self, action: Action, get: Callable[[Action, Facts], Entry]) -> Done:
        facts = self._keys.facts(action)
        if facts.key not in self.actions:
            taken = {done.action.name for done in self.actions.values()}
            names = (action.name, *(f"{action.name}-{number}" for number in range(2, len(taken) + 2)))
            action = replace(action, name=next(name for name in names if name not in taken))
            self.actions[facts.key] = Done(action, facts, get(action, facts))
        return self.actions[facts.key]

    @cached_property
    def _facts_before(self) -> dict[str, Any]:
        return self._records.facts(self.task)

    def why(self, action: Action, facts: Facts) -> list[str]:
        before = self._facts_before.get(action.name)
        table = action.table or STAGE_TABLES.get(self.task.partition(":")[0], "validate")
        if before is None:
            return [f"{action.name} is a new step" if self._facts_before else freshness.FIRST_BUILD]
        return freshness.differences(before, facts, table) or freshness.new_inputs(before, facts)


class Replay(Trail):
    def __init__(self, task: str, keys: Keys, records: Records) -> None:
        super().__init__(task, keys, records)
        entries = records.entries(task)
        self.reasons = []
        if entries is None:
            self.reasons.append(freshness.REPLACED if records.was_replaced(task) else freshness.FIRST_BUILD)
        self._entries = entries or {}

    def __call__(self, action: Action) -> Done:
        return self.perform(action, self._recorded)

    def _recorded(self, action: Action, facts: Facts) -> Entry:
        if same := next((entry for entry in self._entries.values() if entry.key == facts.key), None):
            return same
        self.reasons += self.why(action, facts) or [f"{action.name} has changed"] * (not self.reasons)
        if action.name not in self._entries:
            raise Unrecorded
        return self._entries[action.name]  # going on with the old result finds the later actions' reasons too


class Live(Trail):
    def __init__(self, task: str, keys: Keys, records: Records, runner: "Executor", listener: Listener) -> None:
        super().__init__(task, keys, records)
        self.events: list[ActionEvent] = []
        self.current = ""
        """The name of the latest action."""
        self.on_start: Callable[[], None] = lambda: None
        """Called as each tool starts."""
        self._runner = runner
        self._listener = listener
        self._head_starts = HeadStarts[_Attempt]()

    def close(self) -> None:
        """A tool that ran ahead in vain is recorded too, or a later pass would call its result cached."""
        self.events += (event for event, _ in self._head_starts.close() if event.outcome in ("ran", "fetched"))
        self._listener.idle(self.task)

    def expect(self, timeout: float, describe: Callable[[], Action]) -> None:
        """Starts the action now, if a core is spare."""
        if self._runner.has_spare_core():
            with suppress(Mistake):  # it is met again, and told, in its turn
                facts = self._keys.facts(action := describe())
                if facts.key not in self.actions:
                    self._head_starts.start(facts.key, partial(self._attempt, action, facts, timeout))

    def within(self, timeout: float) -> Callable[[Action], Done]:
        return lambda action: self.perform(action, lambda named, facts: self._run(named, facts, timeout))

    def if_cached(self, action: Action) -> Done:
        if not self._runner.has(action, self._keys.facts(action)):
            raise Unrecorded
        return self.within(Options().timeout)(action)

    def _run(self, action: Action, facts: Facts, timeout: float) -> Entry:
        self.current = action.name
        try:
            event, result = self._head_starts.take(facts.key) or self._attempt(action, facts, timeout)
        finally:
            self._listener.idle(self.task)
        self.events.append(event._replace(name=action.name))
        if isinstance(result, ActionFailed):
            raise result
        return result

    def _attempt(self, action: Action, facts: Facts, timeout: float) -> _Attempt:
        reason = "; ".join(self.why(action, facts))
        needed = "forced" if self._runner.force else reason or "its result is not in the cache"
        started = time.monotonic()

        def announce(delay: str | None) -> None:
            nonlocal started
            started = time.monotonic()
            self._listener.working(self.task, delay or f"{action.name}{self._runner.where(facts)} <- {needed}")
            if not delay:
                self.on_start()

        def event(outcome: str, reason: str, differed: list[str] | None = None) -> ActionEvent:
            return ActionEvent(self.task, action.name, outcome, reason, round(time.monotonic() - started, 3), differed)

        try:
            got = self._runner.result(self.task, action, facts, timeout, announce)
        except ActionFailed as failure:
            return event("failed", needed), failure
        return event(got.outcome, needed if got.outcome == "ran" else reason or "unchanged", got.differed), got.entry
