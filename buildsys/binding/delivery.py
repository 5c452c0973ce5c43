"""The doit tasks that take a passing variant to a board: `package` and `device`."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from threading import Lock
from typing import TYPE_CHECKING, Any

from doit.exceptions import BaseFail, TaskError, TaskFailed
from doit.task import Task as DoitTask

from buildsys.binding.tasks import Fresh, OurTask, clean
from buildsys.build.builder import Builder
from buildsys.build.stages import Task
from buildsys.console.terminal import Terminal
from buildsys.events import Failure, Status

if TYPE_CHECKING:
    from buildsys.delivery.board_runs import BoardRuns
    from buildsys.delivery.packages import Packages

_ALWAYS = "a board is measured every time"
_NO_BOARD = """Fix: name a board in modelmake.toml, with a target that a recipe has:
  [device.NAME]
  target = "{target}"
  ssh = "USER@HOST\""""


def doit_tasks(builder: Builder, terminal: Terminal, tasks: Sequence[Task]) -> Iterator[OurTask]:
    plan, last = builder.plan, [task for task in tasks if task.stage == "validate"]
    starting = Lock()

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

    yield from _group(
        builder,
        "package",
        "Make an archive of each variant that passes, with the programs that run it",
        last,
        lambda task: packages().stale(task),
        lambda name, task: packages().make(name, task),
    )
    targets = {device.target for device in plan.settings.devices.values()}
    runnable = [task for task in last if task.variants[0].variant.target in targets]
    doc = "Run each variant on the boards in modelmake.toml"
    if runnable or not last:
        yield from _group(builder, "device", doc, runnable, lambda task: [_ALWAYS], on_board)
    else:
        cause = f"no recipe has the target {' or '.join(sorted(targets))}" if targets else "there is no board"
        failure = Failure(Status.MISTAKE, f"{cause}.\n{_NO_BOARD.format(target=last[0].variants[0].variant.target)}")
        yield _task("device", [], False, actions=[partial(_refuse, builder, terminal, "device", failure)], doc=doc)


def boards_first(builder: Builder, needed: Sequence[DoitTask]) -> None:
    """A variant that this run tries on a board is packaged only once it has passed there."""
    by_name = {task.name: task for task in needed}
    for task in (each for each in needed if isinstance(each, OurTask) and each.subtask_of == "device"):
        planned = task.covers[0].variants[0]
        builder.folders.bound_for_board.add(planned)
        if package := by_name.get(planned.task("package")):
            package.task_dep.append(task.name)


def _task(name: str, covers: Sequence[Task], manual: bool, **settings: Any) -> OurTask:
    task = OurTask(name, settings.pop("actions", None), io={"capture": False}, **settings)
    task.covers, task.manual, task.on_request = covers, manual, True
    return task


def _group(
    builder: Builder,
    group: str,
    doc: str,
    members: Sequence[Task],
    stale: Callable[[Task], list[str]],
    work: Callable[[str, Task], Failure | None],
) -> Iterator[OurTask]:
    names = {task: task.variants[0].task(group) for task in members}
    manual = {task for task in members if builder.plan.recipes[task.variants[0].recipe].recipe.manual}
    automatic = [task for task in members if task not in manual]
    fresh = [Fresh(stale, automatic)]
    yield _task(group, automatic, False, task_dep=list(names.values()), uptodate=fresh, has_subtask=True, doc=doc)
    for task, name in names.items():
        member = _task(
            name,
            [task],
            task in manual,
            actions=[partial(_work, work, name, task)],
            task_dep=[task.name],
            uptodate=[Fresh(stale, [task])],
            subtask_of=group,
        )
        member.cleaner = partial(clean, builder, [task], None) if group == "package" else None
        yield member


def _work(work: Callable[[str, Task], Failure | None], name: str, last: Task, /) -> BaseFail | None:
    failure = work(name, last)
    return failure and (TaskFailed if failure.status == Status.MISSED_LIMIT else TaskError)(failure.message)


def _refuse(builder: Builder, terminal: Terminal, name: str, failure: Failure, /) -> BaseFail:
    builder.failures[name] = failure
    terminal.failed(name, failure)
    return TaskError(failure.message)
