"""Loads a project's tasks for the doit command that is running, unless receipts show that there is nothing to do.

doit has no hook before or after a command. Yet only there can a pattern with no match be refused, a signal be handled,
or `doit ignore` be kept from skipping validation. So the binding wraps the command, and doit's version is held.
"""

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from doit import doit_cmd
from doit.task import Task

from buildsys.binding.plug_ins import RUNNING, Reporter
from buildsys.build.receipts import Receipts, Shortcut
from buildsys.console.terminal import Terminal
from buildsys.events import Status
from buildsys.report import run_summary
from buildsys.report.run_summary import Row

CONFIG = {"default_tasks": ["validate"], "continue": True, "reporter": Reporter, "backend": "modelmake"}


def load_tasks() -> Iterator[Task]:
    with _without_gc():
        started, (command, params) = time.monotonic(), RUNNING.get()
        if command:
            _keep_config(command, params)
        receipts = Receipts(Path.cwd(), _namespace(command).get("__file__", "dodo.py"))
        shortcut = receipts.shortcut(command.sel_tasks) if _is_plain_run(command, params) else None
        if shortcut and not shortcut.unsettled:
            command._execute = lambda: _nothing_to_do(receipts, shortcut, started)
            return
        if shortcut and shortcut.programs:
            from buildsys.execute import fork_servers

            fork_servers.start_own_early(receipts.root)
        from buildsys.binding import commands  # It imports pydantic, which takes longer than doit itself.

        yield from commands.load_tasks(command, params, receipts, shortcut)


@contextmanager
def _without_gc() -> Iterator[None]:
    """Loading makes many objects and no garbage, so collecting would only waste time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _namespace(command: Any) -> dict[str, Any]:
    return getattr(command.loader, "namespace", {}) if command else {}


def _keep_config(command: Any, params: Any) -> None:
    """A user's own `DOIT_CONFIG = {...}` takes the place of ours, so ours goes in again beneath it."""
    theirs = _namespace(command).get("DOIT_CONFIG", {})
    params.update_defaults({key: value for key, value in CONFIG.items() if key not in theirs})
    if command.sel_default_tasks:
        command.sel_tasks = params.get("default_tasks")


def _is_plain_run(command: Any, params: Any) -> bool:
    if not command or command.get_name() != "run" or doit_cmd._CMDLINE_VARS:
        return False
    return params["reporter"] is Reporter and not (params["always"] or params["single"])


def _nothing_to_do(receipts: Receipts, shortcut: Shortcut, started: float) -> int:
    receipts.memo.save()
    run = run_summary.Run(
        Status.PASSED, {}, list(map(Row._make, shortcut.rows)), shortcut.events, time.monotonic() - started
    )
    terminal = Terminal(sys.stdout, sys.stderr)
    try:
        run_summary.write(receipts.own_files, run)
    except OSError as error:
        terminal.cannot_write(error)
    terminal.say_last(run.summary)
    return 0
