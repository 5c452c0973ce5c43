"""Starts a variant's validation while its compiler runs, if the host cannot run the compiler's result anyway.

This only fills the cache. The validate task then runs as it always does, and finds its results there.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, closing, suppress
from functools import partial

from buildsys.build.actions import HeadStarts, LiveActions
from buildsys.build.stages import Stages, Task
from buildsys.execute.workspace import ActionFailed
from toolchains.errors import Mistake, ToolFailure

_KEY = "validation"


class EarlyValidation:
    """Its methods take the compile task."""

    def __init__(self, stages: Stages, actions_of: Callable[[str], AbstractContextManager[LiveActions]]) -> None:
        self._stages = stages
        self._actions_of = actions_of
        self._allowed: dict[Task | None, Task] = {}
        self._started: dict[Task | None, HeadStarts[None]] = {}

    def allow(self, selected: Iterable[Task]) -> None:
        """Takes the tasks of this run, since `doit compile` must validate nothing."""
        for task in (each for each in selected if each.stage == "validate"):
            choices = task.variants[0].choices
            if choices["compile"].driver.board_only and choices["validate"].driver.beside_compiler:
                self._allowed[task.before] = task

    def start(self, compiling: Task) -> None:
        if task := self._allowed.pop(compiling, None):
            self._started[compiling] = head_start = HeadStarts[None]()
            head_start.start(_KEY, partial(self._measure, task, compiling))

    def wait(self, compiling: Task | None) -> None:
        """Raises Lost or InputChanged if that has happened meanwhile, so that the stages start again."""
        if head_start := self._started.pop(compiling, None):
            with closing(head_start):
                head_start.take(_KEY)

    def stop(self, compiling: Task | None) -> None:
        if head_start := self._started.pop(compiling, None):
            head_start.close()

    def close(self) -> None:
        for compiling in list(self._started):
            self.stop(compiling)

    def _measure(self, task: Task, compiling: Task) -> None:
        choice = task.variants[0].choices["validate"]
        assert choice.driver.beside_compiler
        # The validate task meets these failures again, and tells of them.
        with self._actions_of(task.name) as actions, suppress(ActionFailed, Mistake, ToolFailure, OSError):
            job = self._stages.job(compiling.before, task.variants[0], actions, "validate")
            choice.driver.beside_compiler(job, job.after("quantize"), choice.options)
