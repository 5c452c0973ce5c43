"""Reaches the doit command that is loading our tasks, and wraps it.

doit has no hook before or after a command, and a `dodo.py` cannot name a task loader. Yet only there can
a pattern with no match be refused, a signal be handled, or `doit ignore` be kept from skipping validation.
This is the one module that leans on doit's insides, which is why doit's version is held.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from doit import doit_cmd
from doit.cmd_base import DoitCmdBase
from doit.exceptions import InvalidDodoFile
from doit.task import Task

from buildsys.binding import delivery, selection, session
from buildsys.binding.tasks import OurTask, Reporter, doit_tasks, explain
from buildsys.console import reports
from buildsys.console.terminal import Terminal
from buildsys.console.text import printable
from buildsys.engine.builder import Builder
from buildsys.engine.events import Failure, Status
from buildsys.engine.stages import tasks_of
from buildsys.project import plan
from buildsys.project.preflight import check_files
from buildsys.project.problems import Problems
from toolchains.errors import Mistake

_REPORT = "report"
CONFIG = {"default_tasks": ["validate"], "continue": True, "reporter": Reporter, "backend": "modelmake"}


def load_tasks() -> Iterator[Task]:
    root, problems = Path.cwd(), Problems()
    command, params = _running_command()
    loaded = plan.load(root, problems)
    if problems:
        for recipe in loaded.recipes.values():
            check_files(loaded, recipe, problems)
        raise _refusal(root, command, "\n".join(problems))
    terminal = Terminal(sys.stdout, sys.stderr)
    builder = Builder(loaded, terminal)
    if command:
        _keep_config(command, params)
        _wrap(command, params, builder, terminal)
    tasks = list(tasks_of(loaded).values())
    yield from doit_tasks(builder, tasks)
    yield from delivery.doit_tasks(builder, terminal, tasks)
    yield Task(_REPORT, [functools.partial(_report, builder, terminal)], doc="Write build/report.html")


def _report(builder: Builder, terminal: Terminal, /) -> bool:
    from buildsys import report  # with the templates

    try:
        report.write(builder, terminal)
    except (Mistake, OSError) as error:
        terminal.say(f"no report was written: {error}", sys.stderr)
        return False
    return True


def _running_command() -> tuple[Any, Any]:
    frame = inspect.currentframe()
    while frame and frame.f_code is not DoitCmdBase.execute.__code__:
        frame = frame.f_back
    return (frame.f_locals["self"], frame.f_locals["params"]) if frame else (None, None)


def _refusal(root: Path, command: Any, message: str) -> Exception:
    if command and command.get_name() == "run":
        with suppress(OSError):
            reports.write(root, reports.Run(Status.MISTAKE, {"": Failure(Status.MISTAKE, message)}))
    # doit starts with "ERROR: ", and editors look for file:line at the start of a line.
    error: Exception = InvalidDodoFile(printable(f"nothing was done\n{message}"))
    return error


def _keep_config(command: Any, params: Any) -> None:
    """A user's own `DOIT_CONFIG = {...}` takes the place of ours, so ours goes in again beneath it."""
    theirs = getattr(command.loader, "namespace", {}).get("DOIT_CONFIG", {})
    params.update_defaults({key: value for key, value in CONFIG.items() if key not in theirs})
    if command.sel_default_tasks:
        command.sel_tasks = params.get("default_tasks")


def _wrap(command: Any, params: Any, builder: Builder, terminal: Terminal) -> None:
    execute: Callable[..., int] = command._execute

    @functools.wraps(execute)  # doit reads its signature
    def wrapped(**options: Any) -> int:
        tasks = {task.name: task for task in command.task_list}
        try:
            if command.get_name() == "run":
                return _run(command, params, tasks, builder, terminal, execute, options)
            _before_other_command(command, tasks, builder, options)
        except Mistake as mistake:
            raise _refusal(builder.plan.root, command, str(mistake)) from None
        try:
            return execute(**options)
        finally:
            builder.close()

    command._execute = wrapped


def _run(
    command: Any,
    params: Any,
    tasks: dict[str, Task],
    builder: Builder,
    terminal: Terminal,
    execute: Callable[..., int],
    options: dict[str, Any],
) -> int:
    namespace = getattr(command.loader, "namespace", {})
    if (variables := doit_cmd._CMDLINE_VARS) and not {"get_var", "doit"} & namespace.keys():
        word = "=".join(next(iter(variables.items())))
        raise Mistake(f"doit takes \"{word}\" for a variable, which nothing reads. Select with a pattern: '*:imx93:*'")
    command.sel_tasks = selection.expand(command.sel_tasks or list(tasks), tasks, skip_manual=True)
    selection.leave_manual_out_of_groups(tasks)
    # The report comes last, whatever fails: a task of doit's could not wait for tasks that may fail.
    reporting = _REPORT in command.sel_tasks
    command.sel_tasks = [name for name in command.sel_tasks if name != _REPORT]
    needed = selection.needed(command.sel_tasks, tasks)
    if not options["num_process"] and "num_process" not in params._non_default_keys:
        options["num_process"] = None
    if any(isinstance(task, OurTask) for task in needed):
        status = session.run(builder, terminal, needed, execute, options)
    else:
        status = execute(**options | {"num_process": options["num_process"] or 0}) if needed or not reporting else 0
    if reporting and status < 128:
        with closing(builder):
            status = status if _report(builder, terminal) else max(status, Status.TOOL_FAILED)
    return int(status)


def _before_other_command(command: Any, tasks: dict[str, Task], builder: Builder, options: dict[str, Any]) -> None:
    name = command.get_name()
    if name not in ("clean", "forget", "ignore", "info", "list"):
        return
    words = [] if command.sel_default_tasks else selection.expand(command.sel_tasks, tasks, skip_manual=False)
    if words:
        command.sel_tasks = words
        if "pos_args" in options:
            options["pos_args"] = words
    ours = [task for word in words if isinstance(task := tasks.get(word), OurTask)]
    if name == "ignore" and ours:
        raise Mistake("an ignored task would pass unvalidated. Set manual = true in its recipe instead")
    if name == "info":
        doits_own = command.get_reasons
        command.get_reasons = lambda reasons: printable(explain(reasons) or doits_own(reasons))
    if name == "forget":
        everything = [task for task in tasks.values() if isinstance(task, OurTask)]
        builder.records.forget(each.name for task in (ours if words else everything) for each in task.covers)
