"""Answers the calls of a driver's step, and keeps the actions that it asks for.

A step never knows where a result comes from. A build gets it through the executor, the check for freshness takes it
from the record of the last run, and `cache explain` only looks it up. All of them compute the same keys.
"""

import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from buildsys.events import ActionEvent
from buildsys.execute.keys import KeyParts, Keys
from buildsys.execute.sealing import unsealed
from buildsys.execute.workspace import ActionFailed
from buildsys.manifest.document import Layer
from buildsys.project.file_queries import Query, WhichFiles
from buildsys.project.lockfile import Unlocked
from cache.entry import Entry
from toolchains.action import Action, Product, Program, Result
from toolchains.driver import Model, Variant
from toolchains.envs import process
from toolchains.errors import Mistake
from toolchains.registry import exporter_for, load_driver
from toolchains.routes import route
from toolchains.samples.select import Selection

if TYPE_CHECKING:
    from buildsys.execute.executor import Executor

T = TypeVar("T")


@dataclass(frozen=True)
class FinishedAction:
    action: Action
    parts: KeyParts
    entry: Entry


@dataclass(frozen=True)
class StageResult:
    """What one stage of one variant leaves."""

    model: Model
    actions: tuple[FinishedAction, ...]
    warnings: tuple[str, ...]
    queries: tuple[Query, ...] = ()
    """What the step asked about the disk."""
    worst_layers: tuple[Layer, ...] = ()


class NoResult(Exception):
    """An action has no result to hand, and its tool may not be started."""


class Actions:
    """The actions of one task. Each subclass says where their results come from."""

    def __init__(self, task: str, keys: Keys) -> None:
        self.task = task
        self.keys = keys
        self.finished: dict[str, FinishedAction] = {}
        """By key, so that an action that is asked for twice is done once."""
        self.purpose = ""

    def perform(self, action: Action, timeout: float) -> FinishedAction:
        parts = self.keys.parts(action)
        if parts.key not in self.finished:
            taken = {done.action.name for done in self.finished.values()}
            names = (action.name, *(f"{action.name}-{number}" for number in range(2, len(taken) + 2)))
            action = replace(action, name=next(name for name in names if name not in taken))
            self.finished[parts.key] = FinishedAction(action, parts, self.result(action, parts, timeout))
        return self.finished[parts.key]

    def result(self, action: Action, parts: KeyParts, timeout: float) -> Entry:
        raise NotImplementedError

    def expect(self, describe: Callable[[], Action], timeout: float) -> None:
        """Hears of an action that the step will ask for later."""

    def lock(self, missing: Unlocked, timeout: float) -> None:
        """Pins what `modelmake.lock` lacks, so that the step can be called again."""
        raise missing


class StageJob:
    """The `Job` that a driver's step is given."""

    def __init__(self, variant: Variant, earlier: Mapping[str, StageResult], actions: Actions, timeout: float) -> None:
        self.variant = variant
        self._plan = actions.keys.plan
        self._earlier = earlier
        self._actions = actions
        self._timeout = timeout
        self._finished: list[FinishedAction] = []
        self._warnings: list[str] = []
        self._queries: list[Query] = []

    def result(self, model: Model) -> StageResult:
        return StageResult(model, tuple(self._finished), tuple(self._warnings), tuple(self._queries))

    def after(self, stage: str) -> Model:
        return self._earlier[stage].model

    def run(self, action: Action) -> Result:
        if isinstance(action.tool, Program) and not action.shareable:  # Such a tool is known by where PATH leads.
            for name in (action.tool.name, *([action.tool.file.path] if action.tool.file else ())):
                self._queries.append(name)
                self._plan.queries.which(name)
        self._finished.append(done := self._actions.perform(action, self._timeout))
        self._warnings += map(str, done.entry.data.get("warnings", ()))
        outputs = {name: Product(blob.digest, blob.size, action.name) for name, blob in done.entry.outputs.items()}
        return Result(outputs, unsealed(action, done.entry.data))

    def expect(self, describe: Callable[[], Action]) -> None:
        self._actions.expect(describe, self._timeout)

    def read(self, model: Model, *suffixes: str) -> Model:
        if model.opaque and (exporter := exporter_for(model.suffix)):
            driver = load_driver(exporter)
            model = replace(driver.steps["export"](self, model, driver.options()), name=model.name)
        hops = route(model.suffix, suffixes) if suffixes else []
        if hops is None:
            wanted = " or ".join(suffixes)
            raise Mistake(
                f"this stage needs a {wanted} model, and no driver makes one from {model.suffix or 'this file'}.\n"
                f"Fix: have the stage before it write a file whose name ends in {wanted}"
            )
        for hop in hops:
            model = replace(hop.convert(self, model), converted_from=model.converted_from or model)
        return model

    def files(self, selection: Selection, suffixes: Collection[str] | None = None) -> tuple[str, ...]:
        self._queries.append(WhichFiles.of(selection, suffixes))
        return self._plan.files(selection, suffixes)

    def warn(self, message: str) -> None:
        self._warnings.append(message)

    def explain(self, purpose: str) -> None:
        self._actions.purpose = purpose


class HeadStarts(Generic[T]):
    """Work that begins before its result is needed.

    A result or an exception waits until it is taken, so a task ends just as it would have without the head start.
    """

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
        return self._waiting.pop(key).result() if key in self._waiting else None

    def close(self) -> list[T]:
        """Stops the work that nobody took, and gives the results of the work that had already ended."""
        self._closed = True
        self._pool.shutdown()
        return [each.result() for each in self._waiting.values() if each.exception() is None]


_Attempt = tuple[ActionEvent, Entry | ActionFailed]


class LiveActions(Actions):
    """Gets each result through the executor, and tells the listener which tool runs and why."""

    def __init__(self, task: str, executor: "Executor", why: Callable[[Action, KeyParts], list[str]]) -> None:
        super().__init__(task, executor.keys)
        self.events: list[ActionEvent] = []
        self.latest = ""
        """The name of the action that was last asked for, which names the log of a failure."""
        self.only_cached = False
        self.on_start: Callable[[], None] = lambda: None
        """This is called whenever a tool starts."""
        self._executor = executor
        self._listener = executor.listener
        self._why = why
        self._head_starts = HeadStarts[_Attempt]()

    def close(self) -> None:
        """A tool that ran early in vain is recorded too, or a later pass would call its result cached."""
        self.events += (event for event, _ in self._head_starts.close() if event.outcome in ("ran", "fetched"))
        self._listener.idle(self.task)

    def result(self, action: Action, parts: KeyParts, timeout: float) -> Entry:
        if self.only_cached and not self._executor.has(action, parts):
            raise NoResult
        self.latest = action.name
        try:
            event, result = self._head_starts.take(parts.key) or self._attempt(action, parts, timeout)
        finally:
            self._listener.idle(self.task)
        self.events.append(event._replace(name=action.name))
        if isinstance(result, ActionFailed):
            raise result
        return result

    def expect(self, describe: Callable[[], Action], timeout: float) -> None:
        """Starts the action now if a core is free besides the one for the tool that the step will run next."""
        if self._executor.spare_cores() > 1 and not self.only_cached:
            with suppress(Mistake):  # The step will meet the mistake again in its turn, and it is told then.
                parts = self.keys.parts(action := describe())
                if parts.key not in self.finished:
                    self._head_starts.start(parts.key, partial(self._attempt, action, parts, timeout))

    def lock(self, missing: Unlocked, timeout: float) -> None:
        from buildsys.execute import locking  # It imports the executor, which a fresh task never needs.

        self.latest = "lock"
        locking.add(self._executor, self.task, missing, timeout)

    def _attempt(self, action: Action, parts: KeyParts, timeout: float) -> _Attempt:
        reason = "; ".join(self._why(action, parts))
        needed = "forced" if self._executor.force else reason or "its result is not in the cache"
        started = time.monotonic()

        def announce(delay: str | None) -> None:
            nonlocal started
            started = time.monotonic()
            doing = f"{action.name}{self._executor.where(parts)}{f', {self.purpose}' * bool(self.purpose)}"
            self._listener.working(self.task, delay or f"{doing} <- {needed}")
            if not delay:
                self.on_start()

        def event(outcome: str, reason: str, differed: list[str] | None = None) -> ActionEvent:
            return ActionEvent(self.task, action.name, outcome, reason, round(time.monotonic() - started, 3), differed)

        try:
            got = self._executor.result(self.task, action, parts, timeout, announce)
        except ActionFailed as failure:
            return event("failed", needed), failure
        return event(got.outcome, needed if got.outcome == "ran" else reason or "unchanged", got.differed), got.entry
