"""Runs the actions of trial builds, which share one limit of time and leave `build/` alone."""

import time
from typing import TYPE_CHECKING

from buildsys.build.actions import Actions
from buildsys.execute.keys import KeyParts
from buildsys.execute.workspace import ActionFailed
from buildsys.project.layout import open_ledger
from buildsys.project.lockfile import Unlocked
from cache.entry import Entry
from toolchains.action import Action
from toolchains.errors import Mistake, ToolFailure

if TYPE_CHECKING:
    from buildsys.execute.executor import Executor

_FAILED = "failed in a trial"


class OutOfTime(Exception):
    pass


class Budget:
    """The time and the tools that all trials share."""

    def __init__(self, executor: "Executor", retry: bool) -> None:
        self.executor = executor
        self.deadline = float("inf")
        self.tools_run = 0
        self.retry = retry
        """If this is set, a tool runs again even if it failed in an earlier search."""

    def close(self) -> None:
        self.executor.keys.memo.save()
        self.executor.close()


class TrialActions(Actions):
    def __init__(self, task: str, budget: Budget, news: str | None = None) -> None:
        """`news` is shown while a tool runs."""
        super().__init__(task, budget.executor.keys)
        self._budget = budget
        self._news = news

    def result(self, action: Action, parts: KeyParts, timeout: float) -> Entry:
        budget, executor, ledger = self._budget, self._budget.executor, open_ledger(self.keys.plan.root)
        left = budget.deadline - time.monotonic()
        if not executor.has(action, parts):
            # The cache keeps no failures, and a search that resumes should not wait for each of them again.
            if not budget.retry and (told := ledger.get(_FAILED, parts.key)):
                raise (Mistake if told["mistake"] else ToolFailure)(told["message"])
            if left <= 0:
                raise OutOfTime

        def announce(delay: str | None) -> None:
            budget.tools_run += not delay
            if told := delay or (self._news and f"{self._news}: {action.name}"):
                executor.listener.working(self.task, told)

        try:
            return executor.result(self.task, action, parts, min(timeout, left), announce).entry
        except ActionFailed as failure:
            if time.monotonic() >= budget.deadline:
                raise OutOfTime from None
            if failure.log and action.table != "source":  # Otherwise the machine or the network is at fault.
                told = {"mistake": isinstance(failure.cause, Mistake), "message": failure.message}
                ledger.put(_FAILED, {parts.key: told})
            raise failure.plain() from None
        finally:
            executor.listener.idle(self.task)

    def lock(self, missing: Unlocked, timeout: float) -> None:
        from buildsys.execute import locking  # It imports the executor, which a fresh task never needs.

        try:
            locking.add(self._budget.executor, self.task, missing, timeout)
        except ActionFailed as failure:
            raise failure.plain() from None
