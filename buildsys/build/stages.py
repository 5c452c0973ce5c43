"""The tasks of a plan, and what each hands to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from buildsys.build import boards, contents, manifests
from buildsys.build.contents import Files
from buildsys.build.job import Expect, Outcome, Perform, StageJob
from buildsys.build.sources import source_model
from buildsys.manifest.outgoing import Outgoing
from buildsys.project.layout import MANIFEST, STAGES
from buildsys.project.plan import Plan
from buildsys.project.variants import PlannedVariant
from toolchains.action import Product
from toolchains.errors import Mistake
from toolchains.steps import samples

Outcomes = Mapping[PlannedVariant, Outcome]


@dataclass(frozen=True, eq=False)
class Task:
    """A stage of one variant, or the export of all a recipe's variants."""

    name: str
    stage: str
    folder: str
    variants: tuple[PlannedVariant, ...]
    before: "Task | None"

    @property
    def chain(self) -> list["Task"]:
        """From the export to this one."""
        return [*(self.before.chain if self.before else ()), self]


def action_names(outcomes: Outcomes) -> list[str]:
    return list(dict.fromkeys(done.action.name for outcome in outcomes.values() for done in outcome.actions))


def tasks_of(plan: Plan) -> dict[str, Task]:
    tasks = []
    for recipe in plan.recipes.values():
        export = Task(f"export:{recipe.name}", "export", f"build/{recipe.name}", recipe.variants, None)
        tasks.append(export)
        for planned in recipe.variants:
            before = export
            for stage in STAGES[1:]:
                before = Task(planned.task(stage), stage, planned.folder, (planned,), before)
                tasks.append(before)
    return {task.name: task for task in tasks}


class Stages:
    def __init__(self, plan: Plan, with_boards: bool = False) -> None:
        self.finished: dict[Task, Outcomes] = {}
        self.assumed: dict[Task, Outcomes] = {}
        """What stale tasks gave last time. Going on with that finds the later tasks' own reasons."""
        self.bound_for_board: set[PlannedVariant] = set()
        """This run tries these on a board again, so an earlier failure there must not stop them on the way."""
        self.outgoing = Outgoing(plan)
        self._plan = plan
        self._with_boards = with_boards

    def step(self, task: Task, planned: PlannedVariant, perform: Perform, expect: Expect | None = None) -> Outcome:
        """Calls the driver. The tasks before this one must have finished, or be assumed."""
        earlier, choice = self._earlier(task, planned), planned.choices[task.stage]
        variant = planned.exported_as(earlier["export"].model) if task.before else planned.variant
        job, reads = StageJob(self._plan, variant, earlier, perform, expect), bool(choice.driver.suffixes)
        given = earlier[task.before.stage].model if task.before else source_model(self._plan, job, unpack=reads)
        model = choice.driver.steps[task.stage](job, given, choice.options)
        if task.stage == "compile" and type(model.file) is not Product:
            raise Mistake('no stage makes a file to deliver.\nFix: give one of them a driver other than "none"')
        return job.outcome(model)

    def ranked_layers(self, task: Task, planned: PlannedVariant, perform: Perform) -> Sequence[Mapping[str, Any]]:
        """Worst first, if the converter can tell. The task is one after the quantize stage."""
        job = self._job(planned, self._earlier(task, planned), perform)
        rank, measuring = job.after("quantize").rank_layers, job.variant.measuring
        if not rank or not measuring:
            return ()
        return rank(job, samples.prepare(job, job.read(job.after("export")), measuring).outputs["samples.bin"])

    def job_after(self, task: Task, perform: Perform) -> StageJob:
        """For work that follows a variant's finished task."""
        planned = task.variants[0]
        return self._job(planned, {each.stage: self.finished[each][planned] for each in task.chain}, perform)

    def _job(self, planned: PlannedVariant, earlier: Mapping[str, Outcome], perform: Perform) -> StageJob:
        return StageJob(self._plan, planned.exported_as(earlier["export"].model), earlier, perform)

    def files(self, task: Task, outcomes: Outcomes, *failures: str) -> tuple[Files, dict[str, Any]]:
        """The task's folder and its variant's manifest. Without `outcomes`, as the task before left them."""
        if not task.before:
            return contents.export_files(list(outcomes.items())), {}
        planned = task.variants[0]
        stages = self._earlier(task, planned) | ({task.stage: outcomes[planned]} if outcomes else {})
        files, artifact = contents.variant_files(planned, stages)
        described = self.outgoing.manifest(
            manifests.describe(self._plan, planned, stages, artifact, failures), public=False
        )
        if described["failures"] or "validate" in stages:
            files[MANIFEST] = manifests.encode(described)
        if self._with_boards and (found := boards.recall(self._plan, planned, described)):
            on_board = boards.amended(described, found)
            files |= boards.files(on_board, found)
            described = described if planned in self.bound_for_board else boards.for_a_build(planned, on_board)
        return files, described

    def failed_export(self, planned: PlannedVariant, failure: str) -> dict[str, Any]:
        """The manifest of a variant for which no stage finished."""
        return self.outgoing.manifest(manifests.describe(self._plan, planned, {}, {}, [failure]), public=False)

    def _earlier(self, task: Task, planned: PlannedVariant) -> dict[str, Outcome]:
        return {each.stage: (self.finished.get(each) or self.assumed[each])[planned] for each in task.chain[:-1]}
