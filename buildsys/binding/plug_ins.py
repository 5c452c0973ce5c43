"""The classes through which doit's own extension points reach modelmake: commands, a backend and a reporter.

doit imports this module for every project, ours or not, so it changes nothing by itself. Nor does it import anything
of ours at the top, since our `cache` package would hide that project's own `cache.py`.
"""

from contextvars import ContextVar
from pathlib import Path
from typing import Any

from doit import cmd_clean, cmd_forget, cmd_ignore, cmd_info, cmd_list, cmd_run
from doit.cmd_base import DoitCmdBase
from doit.exceptions import BaseFail
from doit.plugin import PluginEntry
from doit.reporter import ConsoleReporter
from doit.task import Task

RUNNING: ContextVar[tuple[Any, Any]] = ContextVar("running", default=(None, None))
"""The command that is running, and its parameters."""
_KIND = "doit"


class _VisibleCommand(DoitCmdBase):
    """One of doit's commands, unchanged but for letting `dodo.py` see which command is loading it."""

    def __new__(cls, *, config: Any = None, **settings: Any) -> Any:
        """doit lets our entry points win over a command of the same name in a project's own `doit.cfg`. We do not."""
        if not (own := (config or {}).get("COMMAND", {}).get(cls.get_name())):
            return super().__new__(cls)
        theirs = PluginEntry("COMMAND", cls.get_name(), own).get()
        command = object.__new__(_visible(theirs) if issubclass(theirs, DoitCmdBase) else theirs)
        command.__init__(config=config, **settings)
        return command

    def execute(self, params: Any, args: list[str]) -> Any:
        token = RUNNING.set((self, params))
        try:
            return super().execute(params, args)
        finally:
            RUNNING.reset(token)


def _visible(command: type) -> type:
    return type(command.__name__, (_VisibleCommand, command), {})


Clean, Forget, Ignore, Info, List, Run = map(
    _visible, (cmd_clean.Clean, cmd_forget.Forget, cmd_ignore.Ignore, cmd_info.Info, cmd_list.List, cmd_run.Run)
)


class Backend:
    """Keeps doit's state in our ledger. Its own backends lose records, or refuse a second process."""

    desc = "SQLite in .modelmake/, written through"

    def __init__(self, name: str, codec: Any, *, module_name: str | None = None) -> None:
        from buildsys.project.layout import STAGES, open_ledger

        self.name = name
        self._stages = STAGES
        self._ledger = open_ledger(Path.cwd())
        self._tasks = self._ledger.items(_KIND)

    def get(self, task: str, key: str) -> Any:
        return self._tasks.get(task, {}).get(key)

    def in_(self, task: str) -> bool:
        return task in self._tasks

    def set(self, task: str, key: str, value: Any) -> None:
        if task.partition(":")[0] in self._stages:  # Our own keys judge those tasks.
            return
        self._tasks.setdefault(task, {})[key] = value
        self._ledger.put(_KIND, {task: self._tasks[task]})

    def remove(self, task: str) -> None:
        self._tasks.pop(task, None)
        self._ledger.remove(_KIND, [task])

    def remove_all(self) -> None:
        self._ledger.remove(_KIND, self._tasks)
        self._tasks = {}

    def dump(self) -> None:
        """Everything is already written."""


class QuietTask(Task):
    """A task that prints its own progress."""


class Reporter(ConsoleReporter):
    """Prints doit's usual lines, but only for the user's own tasks."""

    def execute_task(self, task: Task) -> None:
        if not isinstance(task, QuietTask):
            super().execute_task(task)

    def skip_uptodate(self, task: Task) -> None:
        if not isinstance(task, QuietTask):
            super().skip_uptodate(task)

    def add_failure(self, task: Task, fail: BaseFail) -> None:
        if not isinstance(task, QuietTask) or fail.traceback:  # A traceback is a bug in modelmake or in a driver.
            super().add_failure(task, fail)
