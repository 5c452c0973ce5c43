"""Builds a variant with some settings changed, through the cache, and leaves `build/` alone."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from buildsys.build import manifests
from buildsys.build.stages import Stages, Task, tasks_of
from buildsys.build.trial_actions import Budget, OutOfTime, TrialActions
from buildsys.manifest.document import Layer, Manifest
from buildsys.manifest.outgoing import Outgoing
from buildsys.project.changes import Changes, replanned
from buildsys.project.plan import PlannedRecipe
from buildsys.project.variants import PlannedVariant
from toolchains.errors import Mistake, ToolFailure

PICKING, CONFIRMING = 0, 1


@dataclass(frozen=True, eq=False)
class Trial:
    changes: Changes
    planned: PlannedVariant
    manifest: Manifest | None = None
    error: Mistake | ToolFailure | None = None
    """What kept it from being built."""
    stage: str = "validate"
    """The last stage that it reached."""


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
        return replanned(self._plan, self.planned, changes)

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

    def layers(self, trial: Trial) -> list[Layer]:
        """The trial's layers, worst first, if its converter can rank them."""
        ranked: list[Layer] = []

        def rank(stages: Stages, task: Task) -> None:
            ranked.extend(stages.ranked_layers(task, TrialActions(task.name, self._budget)))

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
                stages.finished[task] = stages.run(task, TrialActions(task.name, self._budget))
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
