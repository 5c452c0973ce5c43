"""What doit prints."""

from doit.exceptions import BaseFail
from doit.reporter import ConsoleReporter
from doit.task import Task


class QuietTask(Task):
    """It tells its own story."""


class Reporter(ConsoleReporter):
    """doit's usual lines for users' own tasks."""

    def execute_task(self, task: Task) -> None:
        if not isinstance(task, QuietTask):
            super().execute_task(task)

    def skip_uptodate(self, task: Task) -> None:
        if not isinstance(task, QuietTask):
            super().skip_uptodate(task)

    def add_failure(self, task: Task, fail: BaseFail) -> None:
        if not isinstance(task, QuietTask) or fail.traceback:  # a traceback is a bug, ours or a driver's
            super().add_failure(task, fail)
