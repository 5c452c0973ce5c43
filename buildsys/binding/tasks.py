"""The doit tasks of a plan: one per stage of each variant, a group per stage, and one per recipe."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TextIO

from doit.exceptions import BaseFail, TaskError, TaskFailed

from buildsys.binding.reporter import QuietTask
from buildsys.build import boards
from buildsys.build.builder import Builder
from buildsys.build.stages import Task
from buildsys.events import Status
from buildsys.project.layout import STAGES
from buildsys.text import printable

_DOCS = {
    "export": "Read and check each source model",
    "quantize": "Convert, calibrate and quantize",
    "compile": "Compile for each target",
    "validate": "Measure each variant and apply its limits",
}


class OurTask(QuietTask):
    manual = False
    covers: Sequence[Task] = ()
    """The tasks that it stands for."""
    on_request = False
    """A pattern selects it only if it starts with the name of its group."""
    cleaner: Callable[[TextIO, bool], None] | None = None

    def clean(self, outstream: TextIO, dryrun: bool) -> None:
        if self.cleaner:
            self.cleaner(outstream, dryrun)


def clean(builder: Builder, covers: Sequence[Task], top: str | None, outstream: TextIO, dryrun: bool) -> None:
    """Removes the archives of those tasks' variants, and our files in the folder `top` and below it."""
    own, variants = builder.folders.own, [planned for task in covers for planned in task.variants]
    folders = own.folders(top) if top else []
    archives = list(filter(own.has, dict.fromkeys(planned.archive for planned in variants)))
    for path in [str(top)] * bool(folders) + archives:
        outstream.write(f"{'would remove' if dryrun else 'removing'} {printable(path)}\n")
    if dryrun:
        return
    boards.forget(builder.plan.root, variants if top else ())
    for path in archives:
        own.remove_file(path)
    for folder in folders:
        own.remove(folder)
        own.remove_if_empty(folder)
        if folder.count("/") > 1:
            own.remove_if_empty(posixpath.dirname(folder))


class Fresh:
    """This is doit's `uptodate` check, whose reasons `doit info` prints."""

    def __init__(self, stale: Callable[[Task], list[str]], tasks: Sequence[Task]) -> None:
        self._stale = stale
        self._tasks = tasks

    def __call__(self) -> bool:
        return not any(map(self._stale, self._tasks))

    def reasons(self) -> list[str]:
        several = len(self._tasks) > 1
        return [f"{task.name}: " * several + reason for task in self._tasks for reason in self._stale(task)]

    def __repr__(self) -> str:
        return "; ".join(self.reasons())


def explain(reasons: dict[str, Any]) -> str | None:
    """Gives the reasons for `doit info`, or None if the task is not ours."""
    ours = [check for check, *_ in reasons["uptodate_false"] if isinstance(check, Fresh)]
    return "\n".join(f" * {reason}" for reason in ours[0].reasons()) if ours else None


def _build(builder: Builder, stage: Task, /) -> BaseFail | None:
    failure = builder.build(stage)
    if not failure:
        return None
    return (TaskFailed if failure.status == Status.MISSED_LIMIT else TaskError)(failure.message)


def _task(
    builder: Builder, name: str, covers: Sequence[Task], manual: bool, folder: str | None = None, **settings: Any
) -> OurTask:
    task = OurTask(name, settings.pop("actions", None), uptodate=[Fresh(builder.stale, covers)], **settings)
    task.covers, task.manual = covers, manual
    task.cleaner = partial(clean, builder, covers, folder) if folder else None
    return task


def doit_tasks(builder: Builder, tasks: Sequence[Task]) -> Iterator[OurTask]:
    recipes = builder.plan.recipes

    def manual(task: Task) -> bool:
        return recipes[task.variants[0].recipe].recipe.manual

    for stage in STAGES:
        members = [task for task in tasks if task.stage == stage]
        automatic = [task for task in members if not manual(task)]
        names = [task.name for task in members]
        yield _task(builder, stage, automatic, False, task_dep=names, has_subtask=True, doc=_DOCS[stage])
        for task in members:
            yield _task(
                builder,
                task.name,
                [task],
                manual(task),
                actions=[partial(_build, builder, task)],
                task_dep=[task.before.name] if task.before else [],
                folder=task.folder,
                subtask_of=stage,
                io={"capture": False},  # Capturing swaps sys.stdout, which threads share.
            )
    by_name = {task.name: task for task in tasks}
    for recipe in recipes.values():
        names = [planned.task("validate") for planned in recipe.variants]
        yield _task(
            builder,
            recipe.name,
            [by_name[name] for name in names],
            recipe.recipe.manual,
            task_dep=names,
            folder=f"build/{recipe.name}",
            doc=f"Build and validate {recipe.file}{' (manual)' * recipe.recipe.manual}",
        )
