"""Loads the project's tasks for a doit command, and wraps that command."""

import atexit
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from doit import doit_cmd
from doit.exceptions import InvalidDodoFile
from doit.task import Task

from buildsys.binding import selection
from buildsys.binding.session import Session
from buildsys.binding.tasks import OurTask, boards_first, build_tasks, delivery_tasks, explain
from buildsys.build import leftovers, stages
from buildsys.build.builder import Builder
from buildsys.build.receipts import Receipts, Shortcut
from buildsys.build.stages import tasks_of
from buildsys.console.terminal import Terminal, discard
from buildsys.events import Failure, Status
from buildsys.project import plan
from buildsys.project.layout import BUILD, PAGE
from buildsys.project.preflight import check_files
from buildsys.project.problems import Problems
from buildsys.report import run_summary
from buildsys.text import printable
from toolchains.errors import Mistake

_REPORT = "report"


def load_tasks(command: Any, params: Any, receipts: Receipts, shortcut: Shortcut | None) -> Iterator[Task]:
    root, problems, terminal = receipts.root, Problems(), Terminal(sys.stdout, sys.stderr)
    loaded = replace(plan.load(root, problems, shortcut.unsettled if shortcut else None), queries=receipts.queries)
    builder = Builder(loaded, terminal, receipts.memo)
    session = Session(builder, terminal, receipts, shortcut)
    if problems:
        for recipe in loaded.recipes.values():
            check_files(loaded, recipe, problems)
        if not receipts.names and command and command.get_name() == "run":  # The last recipe may have been deleted.
            session.remove_leftovers()
        raise _refusal(builder, command, "\n".join(problems))
    tasks = list(tasks_of(loaded).values())
    if shortcut and session.drop_replaced_results(_wanted(loaded, tasks, shortcut.words)):
        builder.close()  # The recipes that receipts had settled may have had those results.
        yield from load_tasks(command, params, receipts, None)
        return
    if command:
        _wrap(command, params, session)
    else:  # Another command, such as `doit strace`, may run a task too.
        atexit.register(builder.close)
    yield from build_tasks(builder, tasks)
    if shortcut:  # No other task is selected.
        return
    yield from delivery_tasks(builder, tasks)
    yield Task(_REPORT, [functools.partial(_report, builder, terminal)], doc="Write build/report.html")


def _wanted(loaded: plan.Plan, tasks: Sequence[stages.Task], words: Sequence[str]) -> Iterator[stages.Task]:
    """The tasks that a shortcut's words select. Each word is "validate" or the name of a recipe."""
    for task in tasks:
        recipe = loaded.recipes[task.variants[0].recipe]
        if recipe.name in words or ("validate" in words and not recipe.recipe.manual):
            yield task


def _report(builder: Builder, terminal: Terminal, /) -> bool:
    from buildsys.report import page  # It imports the templates, which take time.

    try:
        page.write(builder)
    except (Mistake, OSError) as error:
        terminal.say(f"no report was written: {error}", sys.stderr)
        return False
    return True


def _refusal(builder: Builder, command: Any, message: str) -> Exception:
    if command and command.get_name() == "run":
        with suppress(OSError, Mistake):
            run_summary.write(
                builder.folders.own,
                run_summary.Run(Status.MISTAKE, {"": Failure(Status.MISTAKE, message)}),
                builder.folders.outgoing,
            )
            if _REPORT in (command.sel_tasks or ()):  # The last page would be taken for this run's.
                builder.folders.own.remove(BUILD, [PAGE])
    # doit starts with "ERROR: ", and editors look for file:line at the start of a line.
    error: Exception = InvalidDodoFile(printable(f"nothing was done\n{message}"))
    return error


def _wrap(command: Any, params: Any, session: Session) -> None:
    builder = session.builder
    execute: Callable[..., int] = command._execute

    @functools.wraps(execute)  # doit reads the function's signature.
    def wrapped(**options: Any) -> int:
        tasks = {task.name: task for task in command.task_list}
        try:
            if command.get_name() == "run":
                return _run(command, params, tasks, session, execute, options)
            _before_other_command(command, tasks, session, options)
        except Mistake as mistake:
            raise _refusal(builder, command, str(mistake)) from None
        try:
            status = execute(**options)
            if command.get_name() == "clean" and not options["dryrun"]:
                session.remove_leftovers()
                leftovers.remove_reports_if_alone(builder.folders.own)
            sys.stdout.flush()
            return status
        except BrokenPipeError:  # The reader has stopped, as `head` does.
            discard(sys.stdout)
            return 0
        finally:
            builder.close()

    command._execute = wrapped


def _run(
    command: Any,
    params: Any,
    tasks: dict[str, Task],
    session: Session,
    execute: Callable[..., int],
    options: dict[str, Any],
) -> int:
    namespace = getattr(command.loader, "namespace", {})
    if (variables := doit_cmd._CMDLINE_VARS) and not {"get_var", "doit"} & namespace.keys():
        word = "=".join(next(iter(variables.items())))
        raise Mistake(f"doit takes \"{word}\" for a variable, which nothing reads. Select with a pattern: '*:TARGET:*'")
    builder, terminal, words = session.builder, session.terminal, command.sel_tasks or list(tasks)
    if session.shortcut:  # A user's task may depend on one that was not loaded.
        command.task_list = [task for task in command.task_list if isinstance(task, OurTask)]
        words = session.shortcut.words
    command.sel_tasks = selection.expand(words, tasks, skip_manual=True)
    selection.leave_manual_out_of_groups(tasks)
    # The report comes last, whatever fails: a task of doit's could not wait for tasks that may fail.
    reporting = _REPORT in command.sel_tasks
    command.sel_tasks = [name for name in command.sel_tasks if name != _REPORT]
    needed = selection.needed(command.sel_tasks, tasks)
    boards_first(builder, needed)
    session.remove_leftovers()
    if not options["num_process"] and "num_process" not in params._non_default_keys:
        options["num_process"] = None
    if session.shortcut or any(isinstance(task, OurTask) for task in needed):
        status = session.run(needed, execute, options)
    else:
        status = execute(**options | {"num_process": options["num_process"] or 0}) if needed or not reporting else 0
    if reporting and status < 128:
        with closing(builder):
            status = status if _report(builder, terminal) else max(status, Status.TOOL_FAILED)
    return int(status)


def _before_other_command(command: Any, tasks: dict[str, Task], session: Session, options: dict[str, Any]) -> None:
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
        session.receipts.forget()
        session.builder.records.forget(each.name for task in (ours if words else everything) for each in task.covers)
