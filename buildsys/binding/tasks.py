"""The doit tasks of a plan: one for each stage of each variant, groups of those, `package` and `device`."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from threading import Lock
from typing import TYPE_CHECKING, Any, TextIO

from doit.exceptions import BaseFail, TaskError, TaskFailed
from doit.task import Task as DoitTask

from buildsys.binding.plug_ins import QuietTask
from buildsys.build import boards
from buildsys.build.builder import Builder
from buildsys.build.stages import Task
from buildsys.events import Failure, Status
from buildsys.project.layout import STAGES
from buildsys.text import printable

if TYPE_CHECKING:
    from buildsys.delivery.board_runs import BoardRuns
    from buildsys.delivery.packages import Packages

Stale = Callable[[Task], list[str]]
Work = Callable[[str, Task], Failure | None]

_DOCS = {
    "export": "Read and check each source model",
    "quantize": "Convert, calibrate and quantize",
    "compile": "Compile for each target",
    "validate": "Measure each variant and apply its limits",
    "package": "Make an archive of each variant that passes, with the programs that run it",
    "device": "Run each variant on the boards in modelmake.toml",
}
_NO_BOARD = """Fix: name a board in modelmake.toml, with a target that a recipe has:
  [device.NAME]
  target = "{target}"
  ssh = "USER@HOST\""""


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

    def __init__(self, stale: Stale, tasks: Sequence[Task]) -> None:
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


def _fail(failure: Failure | None) -> BaseFail | None:
    return failure and (TaskFailed if failure.status == Status.MISSED_LIMIT else TaskError)(failure.message)


def _task(
    name: str,
    covers: Sequence[Task],
    stale: Stale,
    work: Callable[[], Failure | None] | None = None,
    **settings: Any,
) -> OurTask:
    actions = [lambda: _fail(work())] if work else None
    # Capturing would swap sys.stdout, which the threads share.
    task = OurTask(name, actions, uptodate=[Fresh(stale, covers)], io={"capture": False}, **settings)
    task.covers = covers
    return task


def _group(builder: Builder, name: str, members: Mapping[str, Task], stale: Stale, work: Work) -> Iterator[OurTask]:
    """Gives the group of that name, and then a subtask for each of its members."""
    manual = {task for task in members.values() if builder.plan.recipes[task.variants[0].recipe].recipe.manual}
    automatic = [task for task in members.values() if task not in manual]
    group = _task(name, automatic, stale, task_dep=list(members), has_subtask=True, doc=_DOCS[name])
    group.on_request = name not in STAGES
    yield group
    for own_name, task in members.items():
        before = task if group.on_request else task.before
        needs = [before.name] if before else []
        member = _task(own_name, [task], stale, partial(work, own_name, task), task_dep=needs, subtask_of=name)
        member.manual, member.on_request = task in manual, group.on_request
        if name != "device":
            member.cleaner = partial(clean, builder, [task], None if group.on_request else task.folder)
        yield member


def build_tasks(builder: Builder, tasks: Sequence[Task]) -> Iterator[OurTask]:
    for stage in STAGES:
        members = {task.name: task for task in tasks if task.stage == stage}
        yield from _group(builder, stage, members, builder.stale, lambda name, task: builder.build(task))
    by_name = {task.name: task for task in tasks}
    for recipe in builder.plan.recipes.values():
        names = [planned.task("validate") for planned in recipe.variants]
        doc = f"Build and validate {recipe.file}{' (manual)' * recipe.recipe.manual}"
        whole = _task(recipe.name, [by_name[name] for name in names], builder.stale, task_dep=names, doc=doc)
        whole.manual, whole.cleaner = (
            recipe.recipe.manual,
            partial(clean, builder, whole.covers, f"build/{recipe.name}"),
        )
        yield whole


def delivery_tasks(builder: Builder, tasks: Sequence[Task]) -> Iterator[OurTask]:
    """The tasks that take a passing variant to a board. Their code is imported only when one of them is wanted."""
    last, starting = [task for task in tasks if task.stage == "validate"], Lock()

    @cache
    def packages() -> "Packages":
        from buildsys.delivery.packages import Packages

        return Packages(builder)

    @cache
    def board_runs() -> "BoardRuns":
        from buildsys.delivery.board_runs import BoardRuns

        return BoardRuns(builder)

    def on_board(name: str, task: Task) -> Failure | None:
        with starting:  # All threads must get the same object.
            shared = board_runs()
        return shared.run(name, task)

    def refuse() -> Failure:
        cause = f"no recipe has the target {' or '.join(sorted(targets))}" if targets else "there is no board"
        fix = _NO_BOARD.format(target=last[0].variants[0].variant.target)
        failure = builder.failures["device"] = Failure(Status.MISTAKE, f"{cause}.\n{fix}")
        builder.listener.failed("device", failure)
        return failure

    members = {task.variants[0].task("package"): task for task in last}
    yield from _group(
        builder, "package", members, lambda task: packages().stale(task), lambda *job: packages().make(*job)
    )
    targets = {device.target for device in builder.plan.settings.devices.values()}
    members = {task.variants[0].task("device"): task for task in last if task.variants[0].variant.target in targets}
    if members or not last:
        yield from _group(builder, "device", members, lambda task: ["a board is measured every time"], on_board)
    else:
        refusal = OurTask("device", [lambda: _fail(refuse())], io={"capture": False}, doc=_DOCS["device"])
        refusal.on_request = True
        yield refusal


def boards_first(builder: Builder, needed: Sequence[DoitTask]) -> None:
    """A variant that this run tries on a board is packaged only once it has passed there."""
    by_name = {task.name: task for task in needed}
    for task in (each for each in needed if isinstance(each, OurTask) and each.subtask_of == "device"):
        planned = task.covers[0].variants[0]
        builder.folders.bound_for_board.add(planned)
        if package := by_name.get(planned.task("package")):
            package.task_dep.append(task.name)
