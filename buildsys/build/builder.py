"""Judges and builds tasks. doit decides only when."""

import errno
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from buildsys.build import boards, contents
from buildsys.build.actions import Live, Replay, Unrecorded
from buildsys.build.folders import Folders
from buildsys.build.job import Outcome
from buildsys.build.ownership import OwnFiles
from buildsys.build.records import Pushes, Records
from buildsys.build.remote_sync import drop_replaced
from buildsys.build.stages import Outcomes, Stages, Task, action_names
from buildsys.events import ActionEvent, Failure, Listener, Status
from buildsys.execute.keys import Keys
from buildsys.execute.workspace import ActionFailed, InputChanged
from buildsys.project.lockfile import Unlocked
from buildsys.project.plan import Plan
from buildsys.project.state import open_ledger
from buildsys.project.variants import PlannedVariant
from buildsys.verdict.judge import quantizing_lost_accuracy
from cache.entry import Entry
from cache.memo import DigestMemo
from cache.store import Lost
from cache.withdrawals import fingerprint
from toolchains.driver import Job
from toolchains.envs import process
from toolchains.errors import Mistake, ToolFailure

if TYPE_CHECKING:
    from buildsys.execute.executor import Executor
    from cache.tiers import Cache

_ATTEMPTS = 4
"""For each file that is lost or changes."""


class Builder:
    """One run. Tasks may be built from several threads, each after the one before it."""

    def __init__(self, plan: Plan, listener: Listener, memo: DigestMemo | None = None) -> None:
        self.plan = plan
        self.force = False
        """Run every tool, whatever is cached."""
        self.records = Records(open_ledger(plan.root))
        self.events: dict[str, list[ActionEvent]] = {}
        """By task."""
        self.failures: dict[str, Failure] = {}
        self.manifests: dict[PlannedVariant, dict[str, Any]] = {}
        """As far as each variant has got."""
        self._listener = listener
        self.keys = Keys(plan, memo)
        self.own_files = OwnFiles(plan.root, self.keys.memo, plan.settings.cache_dir)
        self._stages = Stages(plan, with_boards=True)
        self.finished = self._stages.finished
        self.outgoing = self._stages.outgoing
        self.bound_for_board = self._stages.bound_for_board
        self.published: dict[Task, contents.Files] = {}
        """What each finished task has left in its folder."""
        self._folders = Folders(plan, self.keys, self.own_files, self._stages, listener, lambda: self._open().cache)
        self._runner: Executor | None = None
        self._activity = threading.Condition()
        self._active = 0
        self._asked_remote = False
        for planned in (each for recipe in plan.recipes.values() for each in recipe.variants):
            boards.adopt_failure(plan, planned)

    def close(self) -> None:
        """Waits for the tasks under way, which after a signal are stopping their tools."""
        with self._activity:
            self._activity.wait_for(lambda: not self._active)
        self.keys.memo.save()
        self.records.tidy()
        if self._runner:
            self._runner.close()
            self._runner = None

    def slots(self) -> int:
        """How many tools the cluster runs at once, or 0. It asks the scheduler, so call it only if a task is stale."""
        return self._open().slots() if self.plan.settings.cluster.scheduler else 0

    def push_fresh_tasks(self) -> None:
        """A run that pushes also pushes what it found up to date: without that, nobody can reach what came after."""
        if not (pushes := self._pushes()):
            return
        pushes.note(self._runner.cache.offered if self._runner else ())
        for task, entry in self._unpushed(pushes):
            cache = self._open().cache
            cache.share(entry, partial(self._listener.transfer, task.name))
            pushes.note(cache.offered & {entry.key})

    def _pushes(self) -> Pushes | None:
        settings = self.plan.settings
        return Pushes(open_ledger(self.plan.root), str(settings.remote)) if settings.push and settings.remote else None

    def _unpushed(self, pushes: Pushes) -> Iterator[tuple[Task, Entry]]:
        for task, outcomes in self._stages.finished.items():
            entries = (done.entry for outcome in outcomes.values() for done in outcome.actions)
            yield from ((task, entry) for entry in pushes.due(entries))

    def drop_replaced_results(self, tasks: Iterable[Task] | None) -> bool:
        """Whether the remote has replaced any. It is asked once, and not if all of `tasks` are known to be done."""
        if self.force or self._asked_remote or not self.plan.settings.remote:
            return False
        fresh = tasks is not None and not any(map(self.stale, tasks))
        if fresh and not ((pushes := self._pushes()) and any(self._unpushed(pushes))):
            return False
        self._asked_remote = True
        try:
            cache = self._open().cache
        except OSError:  # the build will tell of that
            return False
        cache.learn_withdrawn()
        if not (
            cache.withdrawn
            and drop_replaced(self.records, cache.store, lambda each: fingerprint(each) in cache.withdrawn)
        ):
            return False
        for judged in (self.finished, self._stages.assumed, self.events, self.manifests, self.published):
            judged.clear()
        return True

    def stale(self, task: Task) -> list[str]:
        """Why the task must run; nothing if it need not. Starts no process and leaves `build/` alone."""
        if task in self._stages.finished:
            return []
        if self.force:
            return ["forced"]
        upstream = []
        if task.before:
            stage = task.before.stage
            upstream = [
                each if each.startswith("after ") else f"after {stage}: {each}" for each in self.stale(task.before)
            ]
            if task.before not in self._stages.assumed and upstream:
                return upstream
        outcomes, reasons = self._replay(task)
        if outcomes:
            self._stages.assumed[task] = outcomes
        if upstream or reasons:
            return upstream + reasons

        files, described = self._stages.files(task, outcomes)
        if described.get("failures"):
            return [failure.partition("\n")[0] for failure in described["failures"]]
        if fault := self._folders.fault(task, files):
            return [fault]
        self.events.setdefault(task.name, [ActionEvent.up_to_date(task.name, name) for name in action_names(outcomes)])
        self._finish(task, outcomes, files, described)
        return []

    def _replay(self, task: Task) -> tuple[Outcomes, list[str]]:
        """What the task gave last time, if the driver gets that far, and what has changed since."""
        replay, outcomes = Replay(task.name, self.keys, self.records), {}
        try:
            outcomes = {planned: self._stages.step(task, planned, replay) for planned in task.variants}
        except Unrecorded:
            pass
        except (Mistake, ToolFailure) as error:
            replay.reasons.append(str(error).partition("\n")[0])
        except (LookupError, ValueError):  # the old result that it went on with does not suit today's model or driver
            if not replay.reasons:
                raise
        return outcomes, list(dict.fromkeys(replay.reasons))

    def build(self, task: Task) -> Failure | None:
        return self._attend(task.name, task, lambda: None)

    def follow(self, name: str, task: Task, step: Callable[[Job, "Cache"], Failure | None]) -> Failure | None:
        """Does the work of the task `name`, which comes after `task`. `step` is repeated if a cached file is lost."""

        def last() -> Failure | None:
            trail = Live(name, self.keys, self.records, self._open(), self._listener)
            timeout = task.variants[0].choices[task.stage].options.timeout
            try:
                failure = step(self._stages.job_after(task, trail.within(timeout)), self._open().cache)
            except (ActionFailed, Mistake, ToolFailure) as error:
                return _told(ActionFailed.of(error))
            except OSError as error:
                return Failure(Status.TOOL_FAILED, _disk_trouble(error))
            finally:
                self._note(name, trail.events)
            self.records.save(name, trail.actions.values())
            return failure

        return self._attend(name, task, last)

    def _attend(self, name: str, task: Task, last: Callable[[], Failure | None]) -> Failure | None:
        with self._activity:
            self._active += 1
        try:
            process.raise_if_stopping()
            if failure := self._build_with_retries(task, last):
                self.failures[name] = failure
                self._listener.failed(name, failure)
            return failure
        finally:
            with self._activity:
                self._active -= 1
                self._activity.notify_all()

    def _build_with_retries(self, task: Task, last: Callable[[], Failure | None]) -> Failure | None:
        losses: Counter[str] = Counter()
        current, again = task, False
        while True:
            try:
                # After a loss, earlier tasks are gone through again: one of them makes what was lost.
                for current in task.chain:
                    if failure := self._build(current, again):
                        return failure
                return last()
            except (Lost, InputChanged) as error:
                losses[str(error)] += 1
                again = again or not self._folders.salvage(task, str(error))
                if losses[str(error)] < _ATTEMPTS:
                    continue
                cause = f"{error} keeps changing" if isinstance(error, InputChanged) else "the cache keeps losing files"
                message = f"{cause}.\nFix: build again when nothing else writes to it"
            except OSError as error:
                message = _disk_trouble(error)
            self.manifests |= self._folders.leave_failure(current, message, {})
            return Failure(Status.TOOL_FAILED, message)

    def _build(self, task: Task, again: bool) -> Failure | None:
        if task in self._stages.finished and not again:
            return None
        trail = Live(task.name, self.keys, self.records, self._open(), self._listener)
        trail.on_start = partial(self._open().expect, task.stage, task.variants)
        with self._folders.lock(task):
            # Asked again under the lock, since another process may just have built it.
            why = ["a cached file was lost"] if again else self.stale(task)
            if not why:
                return None
            try:
                self._folders.clear_for(task)
                outcomes = {planned: self._step(task, planned, trail) for planned in task.variants}
                files, described = self._stages.files(task, outcomes)
                if quantizing_lost_accuracy(described):
                    outcomes = {
                        planned: self._explained(task, planned, each, trail) for planned, each in outcomes.items()
                    }
                    files, described = self._stages.files(task, outcomes)
                self._folders.publish(task, task.folder, files)
            except (ActionFailed, Mistake, ToolFailure) as error:
                return self._failure(task, trail, ActionFailed.of(error))
            finally:
                trail.close()
                self._note(task.name, trail.events)
            self.records.save(task.name, trail.actions.values())
        self._finish(task, outcomes, files, described)
        if described.get("failures"):
            del self._stages.finished[task]
            return Failure(Status.MISSED_LIMIT, "\n".join(described["failures"]))
        seen = {event.outcome for event in trail.events}
        if not again and "ran" not in seen:
            self._listener.restored(task.name, "fetched" if "fetched" in seen else "no tool needed", "; ".join(why))
        return None

    def _step(self, task: Task, planned: PlannedVariant, trail: Live) -> Outcome:
        timeout = planned.choices[task.stage].options.timeout
        while True:
            try:
                return self._stages.step(task, planned, trail.within(timeout), partial(trail.expect, timeout))
            except Unlocked as lack:
                from buildsys.execute import locking  # with the runner

                trail.current = "lock"
                locking.add(self.plan, self.keys, self._open(), self._listener, task.name, lack, timeout)

    def _explained(self, task: Task, planned: PlannedVariant, outcome: Outcome, trail: Live) -> Outcome:
        """With its worst layers. If no tool has run, none starts for this: a tighter limit must cost nothing."""
        events = (*trail.events, *(event for each in task.chain[:-1] for event in self.events.get(each.name, ())))
        timeout = planned.choices["quantize"].options.timeout
        perform = trail.within(timeout) if any(event.outcome == "ran" for event in events) else trail.if_cached
        try:
            layers = self._stages.ranked_layers(task, planned, perform)
        except (ActionFailed, Unrecorded):
            return outcome
        found = outcome.model.measurement
        return replace(
            outcome,
            model=replace(outcome.model, measurement=replace(found, observed={**found.observed, "layers": layers})),
        )

    def _note(self, task: str, events: list[ActionEvent]) -> None:
        """A second pass over a task adds to the record only what is news."""
        earlier = {event.name: event for event in self.events.get(task, ())}
        later = {event.name: event for event in events if event.outcome != "cached" or event.name not in earlier}
        self.events[task] = list((earlier | later).values())

    def _finish(self, task: Task, outcomes: Outcomes, files: contents.Files, described: dict[str, Any]) -> None:
        self.published[task] = files
        self._stages.finished[task] = outcomes
        if described:
            self.manifests[task.variants[0]] = described

    def _failure(self, task: Task, trail: Live, failed: ActionFailed) -> Failure:
        log = contents.log_name(task.stage, trail.current)
        self.manifests |= self._folders.leave_failure(
            task, failed.message, {log: failed.log.encode()} if failed.log else {}
        )
        return _told(failed, f"{task.folder}/{log}" if failed.log else None)

    def _open(self) -> "Executor":
        from buildsys.execute.executor import Executor  # with the caches and installers, which fresh tasks never need

        with self._activity:
            self._runner = self._runner or Executor(self.plan, self.keys, self._listener, self.force)
            return self._runner


def _told(failed: ActionFailed, log: str | None = None) -> Failure:
    if isinstance(failed.cause, Mistake):
        return Failure(Status.MISTAKE, failed.message)
    return Failure(Status.TOOL_FAILED, failed.message, log)


def _disk_trouble(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        fix = "free some space, for example with `modelmake cache gc`, or move the cache with MODELMAKE_CACHE_DIR"
        return f"the disk is full: {where}{error.strerror}.\nFix: {fix}"
    return f"{where}{error.strerror or error}.\nFix: check that it can be read and written"
