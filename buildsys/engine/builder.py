"""Judges and builds tasks. doit decides only when."""

import errno
import threading
from collections import Counter
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from buildsys.engine import manifest, outputs
from buildsys.engine.events import ActionEvent, Failure, Listener, Status
from buildsys.engine.keys import Keys
from buildsys.engine.outputs import Files
from buildsys.engine.sdks import Sdks
from buildsys.engine.stages import Outcomes, Stages, Task
from buildsys.engine.state import FOLDER, Pushes, Records, open_ledger
from buildsys.engine.trail import Live, Replay, Unrecorded
from buildsys.engine.workspace import ActionFailed, InputChanged
from buildsys.project.plan import Plan
from buildsys.project.variants import PlannedVariant
from cache.digest import digest_bytes
from cache.entry import Blob
from cache.locks import locked
from cache.memo import DigestMemo
from cache.store import Lost
from toolchains.envs import process
from toolchains.errors import Mistake, ToolFailure

if TYPE_CHECKING:
    from buildsys.engine.runner import Runner

_ATTEMPTS = 4
"""For each file that is lost or changes."""


class Builder:
    """One run. Tasks may be built from several threads, each after the one before it."""

    def __init__(self, plan: Plan, listener: Listener) -> None:
        self.plan = plan
        self.force = False
        """Run every tool, whatever is cached."""
        self.records = Records(ledger := open_ledger(plan.root))
        self.events: dict[str, list[ActionEvent]] = {}
        """By task."""
        self.failures: dict[str, Failure] = {}
        self.manifests: dict[PlannedVariant, dict[str, Any]] = {}
        """As far as each variant has got."""
        self._listener = listener
        self._memo = DigestMemo(ledger)
        self.sdks = Sdks(plan, self._memo)
        self._keys = Keys(plan, self._memo, self.sdks.identity)
        self._stages = Stages(plan)
        self._runner: Runner | None = None
        self._activity = threading.Condition()
        self._active = 0

    def close(self) -> None:
        """Waits for the tasks under way, which after a signal are stopping their tools."""
        with self._activity:
            self._activity.wait_for(lambda: not self._active)
        self._memo.save()
        if self._runner:
            self._runner.close()
            self._runner = None

    def push_fresh_tasks(self) -> None:
        """A run that pushes also pushes what it found up to date: without that, nobody can reach what came after."""
        settings = self.plan.settings
        if not (settings.push and settings.remote):
            return
        pushes = Pushes(open_ledger(self.plan.root), str(settings.remote))
        pushes.note(self._runner.cache.offered if self._runner else ())
        for task, outcomes in self._stages.finished.items():
            for entry in pushes.due(done.entry for outcome in outcomes.values() for done in outcome.actions):
                cache = self._open().cache
                cache.share(entry, partial(self._listener.transfer, task.name))
                pushes.note(cache.offered & {entry.key})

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
        wrong = outputs.wrong_files(task.folder, files, self._keys)
        for name, how in (each for each in wrong if not each[0].endswith(".log")):
            changed = (name, how) == (manifest.FILE, "differs")
            return ["the limits or the manifest changed" if changed else f"{task.folder}/{name} {how}"]
        names = dict.fromkeys(done.action.name for outcome in outcomes.values() for done in outcome.actions)
        self.events.setdefault(task.name, [ActionEvent(task.name, name, "cached", "up to date", 0) for name in names])
        self._finish(task, outcomes, described)
        return []

    def _replay(self, task: Task) -> tuple[Outcomes, list[str]]:
        """What the task gave last time, if the driver gets that far, and what has changed since."""
        replay, outcomes = Replay(task.name, self._keys, self.records), {}
        try:
            outcomes = {planned: self._stages.step(task, planned, replay) for planned in task.variants}
        except Unrecorded:
            pass
        except (Mistake, ToolFailure) as error:
            replay.reasons.append(str(error).partition("\n")[0])
        except LookupError:  # the old result that the replay went on with does not suit today's driver
            if not replay.reasons:
                raise
        return outcomes, list(dict.fromkeys(replay.reasons))

    def build(self, task: Task) -> Failure | None:
        with self._activity:
            self._active += 1
        try:
            process.raise_if_stopping()
            if failure := self._build_with_retries(task):
                self.failures[task.name] = failure
                self._listener.failed(task.name, failure)
            return failure
        finally:
            with self._activity:
                self._active -= 1
                self._activity.notify_all()

    def _build_with_retries(self, task: Task) -> Failure | None:
        losses: Counter[str] = Counter()
        current, again = task, False
        while True:
            try:
                # After a loss, earlier tasks are gone through again: one of them makes what was lost.
                for current in task.chain:
                    if failure := self._build(current, again):
                        return failure
                return None
            except (Lost, InputChanged) as error:
                losses[str(error)] += 1
                again = again or not self._salvage(task, str(error))
                if losses[str(error)] < _ATTEMPTS:
                    continue
                cause = f"{error} keeps changing" if isinstance(error, InputChanged) else "the cache keeps losing files"
                message = f"{cause}.\nFix: build again when nothing else writes to it"
            except OSError as error:
                message = _disk_trouble(error)
            self._leave_failure(current, message, {})
            return Failure(Status.TOOL_FAILED, message)

    def _salvage(self, task: Task, digest: str) -> bool:
        """A lost blob may still lie in `build/`. Running its tool again might give other bytes."""
        for earlier in filter(self._stages.finished.__contains__, task.chain):
            for name, content in self._stages.files(earlier, self._stages.finished[earlier])[0].items():
                if isinstance(content, Blob) and content.digest == digest:
                    with suppress(OSError):
                        if self._open().cache.store.add(self.plan.root / earlier.folder / name) == content:
                            return True
        return False

    def _build(self, task: Task, again: bool) -> Failure | None:
        if task in self._stages.finished and not again:
            return None
        trail = Live(task.name, self._keys, self.records, self._open(), self._listener)
        with self._lock(task.folder):
            # Asked again under the lock, since another process may just have built it.
            why = ["a cached file was lost"] if again else self.stale(task)
            if not why:
                return None
            try:
                if task.before:
                    outputs.keep_only(self.plan.root / task.folder, self._stages.files(task, {})[0], with_folders=True)
                outcomes = {
                    planned: self._stages.step(task, planned, trail.within(planned.choices[task.stage].options.timeout))
                    for planned in task.variants
                }
                files, described = self._stages.files(task, outcomes)
                self._publish(task, task.folder, files)
            except (ActionFailed, Mistake, ToolFailure) as error:
                return self._failure(task, trail, error if isinstance(error, ActionFailed) else ActionFailed(error))
            finally:
                self._note(task, trail.events)
            self.records.save(task.name, trail.actions.values())
        self._finish(task, outcomes, described)
        if described.get("failures"):
            del self._stages.finished[task]
            return Failure(Status.MISSED_LIMIT, "\n".join(described["failures"]))
        seen = {event.outcome for event in trail.events}
        if not again and "ran" not in seen:
            self._listener.restored(task.name, "fetched" if "fetched" in seen else "no tool needed", "; ".join(why))
        return None

    def _note(self, task: Task, events: list[ActionEvent]) -> None:
        """A second pass over a task adds to the record only what is news."""
        earlier = {event.name: event for event in self.events.get(task.name, ())}
        later = {event.name: event for event in events if event.outcome != "cached" or event.name not in earlier}
        self.events[task.name] = list((earlier | later).values())

    def _finish(self, task: Task, outcomes: Outcomes, described: dict[str, Any]) -> None:
        self._stages.finished[task] = outcomes
        if described:
            self.manifests[task.variants[0]] = described

    def _failure(self, task: Task, trail: Live, failed: ActionFailed) -> Failure:
        log = outputs.log_name(task.stage, trail.current)
        self._leave_failure(task, failed.message, {log: failed.log.encode()} if failed.log else {})
        if isinstance(failed.cause, Mistake):
            return Failure(Status.MISTAKE, failed.message)
        return Failure(Status.TOOL_FAILED, failed.message, f"{task.folder}/{log}" if failed.log else None)

    def _leave_failure(self, task: Task, message: str, logs: Files) -> None:
        """Leaves only this run's files, so that no old deliverable can be taken for its result."""
        files, described = self._stages.files(task, {}, message)
        for planned in task.variants:
            self.manifests[planned] = described or manifest.describe(self.plan, planned, {}, {}, [message])
            verdict = {manifest.FILE: manifest.encode(self.manifests[planned])}
            with suppress(OSError):  # the disk may be the very trouble
                outputs.remove(self.plan.root / planned.folder / manifest.FILE)
                try:
                    self._publish(task, planned.folder, logs | files | verdict)
                except Lost:  # not worth running a tool for
                    self._publish(task, planned.folder, logs | verdict)
        if not task.before:
            with suppress(OSError):
                self._publish(task, task.folder, logs)

    def _publish(self, task: Task, folder: str, files: Files) -> None:
        outputs.keep_only(self.plan.root / folder, files, with_folders=folder != task.chain[0].folder)
        copy_out = partial(self._open().cache.copy_out, meter=partial(self._listener.transfer, task.name))
        logs = {name: content for name, content in files.items() if name.endswith(".log")}
        try:
            outputs.publish(self.plan.root, folder, logs, self._keys, copy_out)
        except Lost:
            if self.plan.settings.push:  # only to repair the remote is a log worth running a tool for
                raise
        outputs.publish(
            self.plan.root, folder, {name: files[name] for name in files.keys() - logs}, self._keys, copy_out
        )

    def _lock(self, folder: str) -> AbstractContextManager[None]:
        name = digest_bytes(folder.encode(errors="surrogateescape"))
        return locked(self.plan.root / FOLDER / "locks" / name, process.raise_if_stopping)

    def _open(self) -> "Runner":
        from buildsys.engine.runner import Runner  # with the caches and installers, which fresh tasks never need

        with self._activity:
            self._runner = self._runner or Runner(self.plan, self._keys, self.sdks, self._listener, self.force)
            return self._runner


def _disk_trouble(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        fix = "free some space, for example with `modelmake cache gc`, or move the cache with MODELMAKE_CACHE_DIR"
        return f"the disk is full: {where}{error.strerror}.\nFix: {fix}"
    return f"{where}{error.strerror or error}.\nFix: check that it can be read and written"
