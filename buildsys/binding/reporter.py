"""What doit prints."""

from doit.exceptions import BaseFail
from doit.reporter import ConsoleReporter
from doit.task import Task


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
