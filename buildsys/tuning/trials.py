"""Builds a variant with some settings changed, through the cache, and leaves `build/` alone."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from buildsys.build.job import Done
from buildsys.build.stages import Stages, Task, tasks_of
from buildsys.events import Listener
from buildsys.execute import locking
from buildsys.execute.executor import Executor
from buildsys.execute.keys import Keys
from buildsys.execute.workspace import ActionFailed, InputChanged
from buildsys.project.documents import Document, Layer, Layers
from buildsys.project.lockfile import Unlocked
from buildsys.project.plan import Plan, PlannedRecipe
from buildsys.project.problems import Problems
from buildsys.project.recipe import Recipe
from buildsys.project.state import open_ledger
from buildsys.project.targets import Targets
from buildsys.project.variants import Expansion, PlannedVariant
from cache.store import Lost
from toolchains.action import Action
from toolchains.errors import Mistake, ToolFailure

T = TypeVar("T")
Changes = Mapping[str, Any]
"""By key, as in "precision" or "converter.per_channel"."""
PICKING, CONFIRMING = 0, 1
_ATTEMPTS = 8
_FAILED = "failed in a trial"


class OutOfTime(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Trial:
    changes: Changes
    planned: PlannedVariant
    manifest: Mapping[str, Any] = field(default_factory=dict)
    error: Mistake | ToolFailure | None = None
    """What kept it from being built."""
    stage: str = "validate"
    """The last that it reached."""


def nested(changes: Changes) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for name, value in changes.items():
        table, _, key = name.rpartition(".")
        (tables.setdefault(table, {}) if table else tables)[key] = value
    return tables


class Bench:
    """Runs the actions of every trial, until its deadline."""

    def __init__(self, plan: Plan, listener: Listener, retry: bool) -> None:
        self.plan = plan
        self.deadline = float("inf")
        self.tools_run = 0
        self._listener = listener
        self._retry = retry
        self._ledger = open_ledger(plan.root)
        self._keys = Keys(plan)
        self._runner = Executor(plan, self._keys, listener)

    def close(self) -> None:
        self._keys.memo.save()
        self._runner.close()

    def perform(self, task: str, timeout: float, action: Action) -> Done:
        facts, left = self._keys.facts(action), self.deadline - time.monotonic()
        if not self._runner.has(action, facts):
            # The cache keeps no failures, and a search that resumes should not wait for each again.
            if not self._retry and (told := self._ledger.get(_FAILED, facts.key)):
                raise (Mistake if told["mistake"] else ToolFailure)(told["message"])
            if left <= 0:
                raise OutOfTime

        def announce(delay: str | None) -> None:
            self.tools_run += not delay
            if delay:
                self._listener.working(task, delay)

        try:
            return Done(action, facts, self._runner.result(task, action, facts, min(timeout, left), announce).entry)
        except ActionFailed as failure:
            if time.monotonic() >= self.deadline:
                raise OutOfTime from None
            if failure.log and action.table != "source":  # else it is the machine's or the network's fault
                told = {"mistake": isinstance(failure.cause, Mistake), "message": failure.message}
                self._ledger.put(_FAILED, {facts.key: told})
            raise failure.plain() from None
        finally:
            self._listener.idle(task)

    def persist(self, task: str, attempt: Callable[[], T]) -> T:
        """Each new attempt makes again what the cache has lost, or goes on with what has been locked."""
        for _ in range(_ATTEMPTS):
            try:
                with suppress(Lost, InputChanged):
                    return attempt()
            except Unlocked as lack:
                try:
                    locking.add(self.plan, self._keys, self._runner, self._listener, task, lack, 3600)
                except ActionFailed as failure:
                    raise failure.plain() from None
        raise ToolFailure(
            "its files keep changing, or the cache keeps losing them.\nFix: tune when nothing else writes"
        )


class Trials:
    """Those of one variant."""

    def __init__(
        self, bench: Bench, recipe: PlannedRecipe, planned: PlannedVariant, tell: Callable[[str], None]
    ) -> None:
        self.planned = planned
        self.done: dict[tuple[str, int], Trial] = {}
        self.cut_short = False
        self._bench = bench
        self._recipe = recipe
        self._tell = tell

    @contextmanager
    def taking_at_most(self, share: float) -> Iterator[None]:
        deadline, now = self._bench.deadline, time.monotonic()
        self._bench.deadline = now + share * (deadline - now)
        try:
            yield
        except OutOfTime:
            self.cut_short = True
        finally:
            self._bench.deadline = deadline

    def plan(self, changes: Changes) -> PlannedVariant | None:
        """None if the target or one of its drivers does not take these settings."""
        plan, target, problems = self._bench.plan, self.planned.variant.target, Problems()
        data = {"target": {target: nested({"precision": self.planned.variant.precision, **changes})}}
        layers = self._recipe.layers + Layers((Layer(Document(self._recipe.file, "", {**data, "targets": [target]})),))
        written = self._recipe.recipe.target.get(target)
        override = Recipe.model_validate(data).target[target]
        override = override.model_copy(update=written.model_dump(include={"bsp", "runtime"})) if written else override
        recipe = self._recipe.recipe.model_copy(update={"targets": [target], "target": {target: override}})
        expansion = Expansion(self._recipe.name, recipe, layers, plan.root, plan.sdk_names, problems)
        variants = list(expansion.variants(Targets(plan.root, problems)))
        return None if problems else variants[0]

    def run(self, changes: Changes, half: int = PICKING) -> Trial | None:
        key = json.dumps(changes, sort_keys=True), half
        if key not in self.done and (planned := self.plan(changes)):
            self._tell(f"{'confirming' if half == CONFIRMING else 'trying'} {words(changes)}")
            planned = self._on_half(planned, half)
            trial = self._bench.persist(planned.name, lambda: self._build(changes, planned)[0])
            self.done[key] = self._still_measured(trial)
        return self.done.get(key)

    def _still_measured(self, trial: Trial) -> Trial:
        """Outputs whose task is no longer recognised escape its checks, and that must not count as a cure."""
        known = {each.manifest.get("task") or "generic" for each in self.done.values()} - {"generic"}
        if not known or trial.manifest.get("task") != "generic":
            return trial
        error = Mistake(f"the outputs are no longer read as {min(known)}.\nFix: set task in [validate]")
        return replace(trial, manifest={}, error=error)

    def layers(self, trial: Trial) -> Sequence[Mapping[str, Any]]:
        """Worst first. None are ranked if its converter cannot."""

        def rank() -> Sequence[Mapping[str, Any]]:
            _, stages, task = self._build(trial.changes, trial.planned)
            return stages.ranked_layers(task, trial.planned, partial(self._bench.perform, task.name, 3600))

        if trial.stage in ("export", "quantize"):
            return ()
        self._tell(f"ranking the layers with {words(trial.changes)}")
        try:
            return self._bench.persist(trial.planned.name, rank)
        except (Mistake, ToolFailure):
            return ()

    def _on_half(self, planned: PlannedVariant, half: int) -> PlannedVariant:
        selection = planned.variant.measuring
        validation = selection and replace(selection, half=half)
        return replace(planned, variant=replace(planned.variant, validation=validation))

    def _build(self, changes: Changes, planned: PlannedVariant) -> tuple[Trial, Stages, Task]:
        plan = self._bench.plan
        stages, manifest = Stages(plan), dict[str, Any]()
        for task in tasks_of(replace(plan, recipes={"": replace(self._recipe, variants=(planned,))})).values():
            perform = partial(self._bench.perform, task.name, planned.choices[task.stage].options.timeout)
            try:
                stages.finished[task] = {planned: stages.step(task, planned, perform)}
            except Unlocked:
                raise
            except (Mistake, ToolFailure) as error:
                return Trial(changes, planned, {}, error, task.stage), stages, task
            manifest = stages.files(task, stages.finished[task])[1]
            if manifest.get("failures"):
                break
        return Trial(changes, planned, manifest, None, task.stage), stages, task


def words(changes: Changes) -> str:
    """Short enough for a table."""

    def shown(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(value) if len(", ".join(value)) <= 30 else f"{len(value)} layer{'s' * (len(value) > 1)}"
        return json.dumps(value).strip('"')

    return (
        "; ".join(f"{name.rpartition('.')[2]} = {shown(value)}" for name, value in changes.items())
        or "the recipe as it is"
    )
