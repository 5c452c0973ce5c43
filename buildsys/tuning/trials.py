"""Builds a variant with some settings changed, through the cache, and leaves `build/` alone."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from buildsys.build import manifests
from buildsys.build.actions import Actions
from buildsys.build.stages import Stages, Task, tasks_of
from buildsys.events import Listener
from buildsys.execute import locking
from buildsys.execute.executor import Executor
from buildsys.execute.keys import KeyParts, Keys
from buildsys.execute.workspace import ActionFailed
from buildsys.manifest.document import Manifest
from buildsys.manifest.outgoing import Outgoing
from buildsys.project.documents import Document, Layer, Layers
from buildsys.project.layout import open_ledger
from buildsys.project.lockfile import Unlocked
from buildsys.project.plan import Plan, PlannedRecipe
from buildsys.project.problems import Problems
from buildsys.project.recipe import Recipe
from buildsys.project.targets import Targets
from buildsys.project.variants import Expansion, PlannedVariant
from cache.entry import Entry
from toolchains.action import Action
from toolchains.errors import Mistake, ToolFailure

Changes = Mapping[str, Any]
"""Values by their keys, such as "precision" or "converter.per_channel"."""
PICKING, CONFIRMING = 0, 1
_FAILED = "failed in a trial"


class OutOfTime(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Trial:
    changes: Changes
    planned: PlannedVariant
    manifest: Manifest | None = None
    error: Mistake | ToolFailure | None = None
    """What kept it from being built."""
    stage: str = "validate"
    """The last stage that it reached."""


def nested(changes: Changes) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for name, value in changes.items():
        table, _, key = name.rpartition(".")
        (tables.setdefault(table, {}) if table else tables)[key] = value
    return tables


class Budget:
    """The time and the tools that all trials share."""

    def __init__(self, plan: Plan, listener: Listener, retry: bool) -> None:
        self.executor = Executor(Keys(plan), listener)
        self.deadline = float("inf")
        self.tools_run = 0
        self.retry = retry
        """If this is set, a tool runs again even if it failed in an earlier search."""

    def close(self) -> None:
        self.executor.keys.memo.save()
        self.executor.close()


class _TrialActions(Actions):
    def __init__(self, task: str, budget: Budget) -> None:
        super().__init__(task, budget.executor.keys)
        self._budget = budget

    def result(self, action: Action, parts: KeyParts, timeout: float) -> Entry:
        budget, executor, ledger = self._budget, self._budget.executor, open_ledger(self.keys.plan.root)
        left = budget.deadline - time.monotonic()
        if not executor.has(action, parts):
            # The cache keeps no failures, and a search that resumes should not wait for each of them again.
            if not budget.retry and (told := ledger.get(_FAILED, parts.key)):
                raise (Mistake if told["mistake"] else ToolFailure)(told["message"])
            if left <= 0:
                raise OutOfTime

        def announce(delay: str | None) -> None:
            budget.tools_run += not delay
            if delay:
                executor.listener.working(self.task, delay)

        try:
            return executor.result(self.task, action, parts, min(timeout, left), announce).entry
        except ActionFailed as failure:
            if time.monotonic() >= budget.deadline:
                raise OutOfTime from None
            if failure.log and action.table != "source":  # Otherwise the machine or the network is at fault.
                told = {"mistake": isinstance(failure.cause, Mistake), "message": failure.message}
                ledger.put(_FAILED, {parts.key: told})
            raise failure.plain() from None
        finally:
            executor.listener.idle(self.task)

    def lock(self, missing: Unlocked, timeout: float) -> None:
        try:
            locking.add(self._budget.executor, self.task, missing, timeout)
        except ActionFailed as failure:
            raise failure.plain() from None


class Trials:
    """Makes and keeps the trials of one variant."""

    def __init__(
        self, budget: Budget, recipe: PlannedRecipe, planned: PlannedVariant, tell: Callable[[str], None]
    ) -> None:
        self.planned = planned
        self.done: dict[tuple[str, int], Trial] = {}
        self.cut_short = False
        self._budget = budget
        self._plan = budget.executor.keys.plan
        self._outgoing = Outgoing(self._plan)
        self._recipe = recipe
        self._tell = tell

    @contextmanager
    def taking_at_most(self, share: float) -> Iterator[None]:
        deadline, now = self._budget.deadline, time.monotonic()
        self._budget.deadline = now + share * (deadline - now)
        try:
            yield
        except OutOfTime:
            self.cut_short = True
        finally:
            self._budget.deadline = deadline

    def plan(self, changes: Changes) -> PlannedVariant | None:
        """Gives None if the target or one of its drivers does not take these settings."""
        plan, target, problems = self._plan, self.planned.variant.target, Problems()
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
            self.done[key] = self._still_measured(self._build(changes, planned))
        return self.done.get(key)

    def _still_measured(self, trial: Trial) -> Trial:
        """Outputs whose task is no longer recognised escape its checks, and that must not count as a cure."""
        known = {each.manifest.task or "generic" for each in self.done.values() if each.manifest} - {"generic"}
        if not known or not trial.manifest or trial.manifest.task != "generic":
            return trial
        error = Mistake(f"the outputs are no longer read as {min(known)}.\nFix: set task in [validate]")
        return replace(trial, manifest=None, error=error)

    def layers(self, trial: Trial) -> list[str]:
        """The names of the trial's layers, worst first, if its converter can rank them."""
        ranked: list[str] = []

        def rank(stages: Stages, task: Task) -> None:
            ranked.extend(layer.name for layer in stages.ranked_layers(task, _TrialActions(task.name, self._budget)))

        if trial.stage not in ("export", "quantize"):
            self._tell(f"ranking the layers with {words(trial.changes)}")
            with suppress(Mistake, ToolFailure):
                self._build(trial.changes, trial.planned, rank)
        return ranked

    def _on_half(self, planned: PlannedVariant, half: int) -> PlannedVariant:
        selection = planned.variant.measuring
        validation = selection and replace(selection, half=half)
        return replace(planned, variant=replace(planned.variant, validation=validation))

    def _build(
        self, changes: Changes, planned: PlannedVariant, then: Callable[[Stages, Task], None] | None = None
    ) -> Trial:
        """`then` is called with the task at which the trial ended."""
        stages = Stages(self._plan)
        *_, last = tasks_of(replace(self._plan, recipes={"": replace(self._recipe, variants=(planned,))})).values()

        def visit(task: Task, redo: bool) -> Trial | None:
            try:
                stages.finished[task] = stages.run(task, _TrialActions(task.name, self._budget))
            except (Mistake, ToolFailure) as error:
                trial = Trial(changes, planned, None, error, task.stage)
            else:
                manifest = manifests.describe(self._plan, planned, stages.results(task, planned))
                if not manifest.failures and task is not last:
                    return None
                trial = Trial(changes, planned, self._outgoing.manifest(manifest, public=False), None, task.stage)
            if then:
                then(stages, task)
            return trial

        trial = stages.run_through(last, visit)
        assert trial
        return trial


def words(changes: Changes) -> str:
    """Describes the changes briefly enough for a table."""

    def shown(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(value) if len(", ".join(value)) <= 30 else f"{len(value)} layer{'s' * (len(value) > 1)}"
        return json.dumps(value).strip('"')

    return (
        "; ".join(f"{name.rpartition('.')[2]} = {shown(value)}" for name, value in changes.items())
        or "the recipe as it is"
    )
