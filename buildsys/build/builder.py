"""Builds tasks: runs a stale task's stage, judges the result, and publishes it. doit decides only when."""

import errno
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from buildsys.build import boards
from buildsys.build.actions import LiveActions, NoResult
from buildsys.build.bisection import Bisection
from buildsys.build.early_validation import EarlyValidation
from buildsys.build.folders import Folders
from buildsys.build.freshness import Freshness, changes_since
from buildsys.build.manifests import log_name
from buildsys.build.records import Records
from buildsys.build.stages import FilesKeepChanging, Stages, Task, TaskResults
from buildsys.build.trial_actions import Budget
from buildsys.events import ActionEvent, Failure, Listener, Status
from buildsys.execute.keys import Keys
from buildsys.execute.workspace import ActionFailed
from buildsys.project.layout import open_ledger
from buildsys.project.plan import Plan
from buildsys.verdict import advice, cuts
from buildsys.verdict.judge import quantizing_lost_accuracy
from cache.memo import DigestMemo
from toolchains.driver import Job
from toolchains.envs import process
from toolchains.errors import Mistake, ToolFailure

if TYPE_CHECKING:
    from buildsys.execute.executor import Executor
    from cache.tiers import Cache


class Builder:
    """The state of one run. Several threads may build tasks at once, each after the task before it."""

    def __init__(self, plan: Plan, listener: Listener, memo: DigestMemo | None = None) -> None:
        self.plan = plan
        self.listener = listener
        self.force = False
        """If this is set, every tool runs, whatever is cached."""
        self.events: dict[str, list[ActionEvent]] = {}
        self.failures: dict[str, Failure] = {}
        self.keys = Keys(plan, memo)
        self.records = Records(open_ledger(plan.root))
        self.stages = Stages(plan)
        self.folders = Folders(self.keys, self.stages, listener, lambda: self.executor().cache)
        self.early_validation = EarlyValidation(self.stages, self._actions)
        self.executor_if_open: Executor | None = None
        self._freshness = Freshness(self.stages, self.folders, self.keys, self.records, self.events)
        self._activity = threading.Condition()
        self._active = 0
        for planned in plan.variants:
            boards.adopt_failure(plan, planned)

    def executor(self) -> "Executor":
        from buildsys.execute.executor import Executor  # It imports the caches and installers, which take time.

        with self._activity:
            self.executor_if_open = self.executor_if_open or Executor(self.keys, self.listener, self.force)
            return self.executor_if_open

    def close(self) -> None:
        """Waits for the tasks under way, which after a signal are stopping their tools."""
        with self._activity:
            self._activity.wait_for(lambda: not self._active)
        self.early_validation.close()
        self.keys.memo.save()
        self.records.tidy()
        if self.executor_if_open:
            self.executor_if_open.close()
            self.executor_if_open = None

    def stale(self, task: Task) -> list[str]:
        """Why the task must run. The list is empty if it need not."""
        if task in self.stages.finished:
            return []
        return ["forced"] if self.force else self._freshness.reasons(task)

    def build(self, task: Task) -> Failure | None:
        return self._build_through(task.name, task, lambda: None)

    def build_and_then(self, name: str, task: Task, step: Callable[[Job, "Cache"], Failure | None]) -> Failure | None:
        """Builds `task`, and then does `step` as the task `name`. The step is repeated if a cached file is lost."""

        def then() -> Failure | None:
            try:
                with self._actions(name) as actions:
                    failure = step(self.stages.job(task, task.variants[0], actions, task.stage), self.executor().cache)
            except (ActionFailed, Mistake, ToolFailure) as error:
                return _failure(ActionFailed.of(error))
            except OSError as error:
                return Failure(Status.TOOL_FAILED, _disk_trouble(error))
            self.records.save(name, actions.finished.values())
            return failure

        return self._build_through(name, task, then)

    def _build_through(self, name: str, last: Task, then: Callable[[], Failure | None]) -> Failure | None:
        visited = [last]

        def visit(task: Task, redo: bool) -> Failure | None:
            visited.append(task)
            return self._build(task, redo)

        with self._activity:
            self._active += 1
        try:
            process.raise_if_stopping()
            try:
                failure = self.stages.run_through(last, visit, then, partial(self.folders.salvage, last))
            except (FilesKeepChanging, OSError) as error:
                failure = Failure(
                    Status.TOOL_FAILED, _disk_trouble(error) if isinstance(error, OSError) else str(error)
                )
                self.folders.leave_failure(visited[-1], failure.message, {})
            if failure:
                self.early_validation.stop(last)
                self.failures[name] = failure
                self.listener.failed(name, failure)
            return failure
        finally:
            with self._activity:
                self._active -= 1
                self._activity.notify_all()

    def _build(self, task: Task, redo: bool) -> Failure | None:
        self.early_validation.wait(task.before)
        with self.folders.lock(task), self._actions(task.name) as actions:
            actions.on_start = partial(self._use_spare_cores, task)
            # This is asked again under the lock, since another process may just have built the task.
            if not (why := ["a cached file was lost"] if redo else self.stale(task)):
                return None
            try:
                self.folders.clear_for(task)
                results = self.stages.run(task, actions)
                contents = self.folders.contents(task, results)
                if contents.manifest and quantizing_lost_accuracy(contents.manifest):
                    results = self._with_worst_layers(task, results, actions)
                    contents = self.folders.contents(task, results)
                self.folders.publish(task, task.folder, contents.files)
            except (ActionFailed, Mistake, ToolFailure) as error:
                failed, log = ActionFailed.of(error), log_name(task.stage, actions.latest)
                failed = self._explained(task, failed)
                self.folders.leave_failure(task, failed.message, {log: failed.log.encode()} if failed.log else {})
                return _failure(failed, f"{task.folder}/{log}" if failed.log else None)
            self.records.save(task.name, actions.finished.values())
        self.folders.note(task, contents)
        if contents.failures:
            self.stages.finished.pop(task, None)
            return Failure(Status.MISSED_LIMIT, "\n".join(contents.failures))
        self.stages.finished[task] = results
        outcomes = {event.outcome for event in self.events[task.name]}
        if not redo and "ran" not in outcomes:
            self.listener.restored(task.name, "fetched" if "fetched" in outcomes else "no tool needed", "; ".join(why))
        return None

    def _use_spare_cores(self, task: Task) -> None:
        """A tool of that task has just started."""
        self.executor().expect(task.stage, task.variants)
        if self.executor().spare_cores():
            self.events.setdefault(task.name, [])  # It is listed before its validation, which may end first.
            self.early_validation.start(task)

    def _explained(self, task: Task, failed: ActionFailed) -> ActionFailed:
        """Adds the cause in the source's terms to a failure that may come from the graph."""
        if not task.before:
            return failed
        planned, cause = task.variants[0], failed.cause
        said = advice.without_lacking(planned, str(cause))
        exported = self.stages.results(task.chain[0], planned)["export"].model
        of_tool = isinstance(cause, ToolFailure) and failed.log and not cuts.names_setting(said.partition("Fix:")[2])
        found = cuts.for_data_dependent(planned, exported) if of_tool or cuts.blames_data(said, exported) else None
        # A wrapped command may do more than write its output, so it is run only on what the recipe asks for.
        wrapped = any(planned.choices[stage].driver.opaque for stage in ("quantize", "compile"))
        # The system kills a tool when memory runs out, and trials would use it up again.
        may_search = task.stage != "validate" and not wrapped and "by signal 9" not in said
        search = None
        if of_tool and may_search and not found:
            search = Bisection(Budget(self.executor(), retry=self.force), self.stages, task, cause)
            found = search.advice()
        if not found:
            return ActionFailed(type(cause)(said), failed.log)
        return ActionFailed(type(cause)(cuts.with_fix(said, found)), failed.log, explained=not search or search.is_sure)

    def _with_worst_layers(self, task: Task, results: TaskResults, actions: LiveActions) -> TaskResults:
        """If no tool has run for the variant, none starts for this, since a tighter limit must cost nothing."""
        events = (*actions.events, *(event for each in task.chain[:-1] for event in self.events.get(each.name, ())))
        actions.only_cached = not any(event.outcome == "ran" for event in events)
        with suppress(ActionFailed, NoResult):
            layers = self.stages.ranked_layers(task, actions)
            return {planned: replace(result, worst_layers=layers) for planned, result in results.items()}
        return results

    @contextmanager
    def _actions(self, task: str) -> Iterator[LiveActions]:
        """Makes one pass over a task, and keeps its events. A second pass adds only what is new."""
        actions = LiveActions(task, self.executor(), changes_since(self.records, task))
        try:
            yield actions
        finally:
            actions.close()
            earlier = {event.name: event for event in self.events.get(task, ())}
            new = (event for event in actions.events if event.outcome != "cached" or event.name not in earlier)
            self.events[task] = list((earlier | {event.name: event for event in new}).values())


def _failure(failed: ActionFailed, log: str | None = None) -> Failure:
    if isinstance(failed.cause, Mistake):
        return Failure(Status.MISTAKE, failed.message)
    return Failure(Status.TOOL_FAILED, failed.message, log)


def _disk_trouble(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        fix = "free some space, for example with `modelmake cache gc`, or move the cache with MODELMAKE_CACHE_DIR"
        return f"the disk is full: {where}{error.strerror}.\nFix: {fix}"
    return f"{where}{error.strerror or error}.\nFix: check that it can be read and written"
