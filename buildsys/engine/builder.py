"""Judges and builds tasks. doit decides only when."""

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from buildsys.engine import manifest, outputs
from buildsys.engine.events import ActionEvent, Failure, Listener, Status
from buildsys.engine.job import Outcome, Perform, StageJob, source_model
from buildsys.engine.keys import Keys
from buildsys.engine.outputs import Files
from buildsys.engine.runner import ActionFailed, InputChanged, Runner
from buildsys.engine.state import FOLDER, Records, open_ledger
from buildsys.engine.trail import Live, Replay, Unrecorded
from buildsys.project.plan import Plan
from buildsys.project.recipe import STAGES
from buildsys.project.variants import PlannedVariant
from cache.digest import digest_bytes
from cache.locks import locked
from cache.memo import DigestMemo
from cache.store import LostBlob, Store
from toolchains.action import Product
from toolchains.envs import process
from toolchains.errors import Mistake, ToolFailure

_ATTEMPTS = 12
"""Each damaged blob that a task reads costs one."""

Outcomes = Mapping[PlannedVariant, Outcome]


@dataclass(frozen=True, eq=False)
class Task:
    """A stage of one variant, or the export of all a recipe's variants."""

    name: str
    stage: str
    folder: str
    variants: tuple[PlannedVariant, ...]
    before: "Task | None"


def tasks_of(plan: Plan) -> dict[str, Task]:
    tasks = []
    for recipe in plan.recipes.values():
        export = Task(f"export:{recipe.name}", "export", f"build/{recipe.name}", recipe.variants, None)
        tasks.append(export)
        for planned in recipe.variants:
            before = export
            for stage in STAGES[1:]:
                before = Task(planned.task(stage), stage, planned.folder, (planned,), before)
                tasks.append(before)
    return {task.name: task for task in tasks}


class Builder:
    """One run. Tasks may be built from several threads, each after the one before it."""

    def __init__(self, plan: Plan, listener: Listener) -> None:
        self.plan = plan
        self.records = Records(ledger := open_ledger(plan.root))
        self.events: dict[str, list[ActionEvent]] = {}
        """By task."""
        self.failures: dict[str, Failure] = {}
        self.manifests: dict[PlannedVariant, dict[str, Any]] = {}
        """As far as each variant has got."""
        self._listener = listener
        self._memo = DigestMemo(ledger)
        self._keys = Keys(plan, self._memo)
        self._finished: dict[Task, Outcomes] = {}
        self._opened: tuple[Store, Runner] | None = None
        self._opening = threading.Lock()
        self._activity = threading.Condition()
        self._active = 0

    def close(self) -> None:
        """Waits for the tasks under way, which after a signal are stopping their tools."""
        with self._activity:
            self._activity.wait_for(lambda: not self._active)
        self._memo.save()

    def stale(self, task: Task) -> list[str]:
        """Why the task must run; nothing if it need not. Starts no process and leaves `build/` alone."""
        if task in self._finished:
            return []
        if task.before and (upstream := self.stale(task.before)):
            return [each if each.startswith("after ") else f"after {task.before.stage}: {each}" for each in upstream]
        replay = Replay(task.name, self._keys, self.records)
        try:
            outcomes = {planned: self._step(task, planned, replay) for planned in task.variants}
        except Unrecorded:
            outcomes = {}
        except (Mistake, ToolFailure) as error:
            replay.reasons.append(str(error).partition("\n")[0])
        except LookupError:  # the old result that the replay went on with does not suit today's driver
            if not replay.reasons:
                raise
        if replay.reasons:
            return list(dict.fromkeys(replay.reasons))

        files, described = self._files(task, outcomes)
        if described.get("failures"):
            return [failure.partition("\n")[0] for failure in described["failures"]]
        if wrong := list(outputs.wrong_files(task.folder, files, self._keys)):
            name, how = next((each for each in wrong if not each[0].endswith(".log")), wrong[0])
            changed = (name, how) == (manifest.FILE, "differs")
            return ["the limits or the manifest changed" if changed else f"{task.folder}/{name} {how}"]
        events = [
            ActionEvent(task.name, done.action.name, "cached", "up to date", 0) for done in replay.actions.values()
        ]
        self.events.setdefault(task.name, events)
        self._finish(task, outcomes, described)
        return []

    def build(self, task: Task) -> Failure | None:
        with self._activity:
            self._active += 1
        try:
            process.raise_if_stopping()
            return self._build_with_retries(task)
        finally:
            with self._activity:
                self._active -= 1
                self._activity.notify_all()

    def _build_with_retries(self, task: Task) -> Failure | None:
        chain = [task]
        while chain[0].before:
            chain.insert(0, chain[0].before)
        for attempt in range(_ATTEMPTS):
            try:
                for each in chain:
                    # After a loss, earlier tasks are gone through again: one of them makes what was lost.
                    if failure := self._build(each, again=attempt > 0):
                        return self._fail(task, failure)
                return None
            except (LostBlob, InputChanged) as error:
                lost = error
            except OSError as error:
                where = f"{error.filename}: " if error.filename else ""
                message = f"{where}{error.strerror or error}.\nFix: check the disk's space and the permissions"
                return self._fail(task, Failure(Status.TOOL_FAILED, message))
        cause = f"{lost} keeps changing" if isinstance(lost, InputChanged) else "the cache keeps losing files"
        return self._fail(task, Failure(Status.TOOL_FAILED, f"{cause}.\nFix: build again when nothing writes to it"))

    def _fail(self, task: Task, failure: Failure) -> Failure:
        self.failures[task.name] = failure
        self._listener.failed(task.name, failure)
        return failure

    def _build(self, task: Task, again: bool) -> Failure | None:
        if task in self._finished and not again:
            return None
        store, runner = self.open_store()
        trail = Live(task.name, self._keys, self.records, runner, self._listener)
        with self._lock(task.folder):
            # Asked again under the lock, since another process may just have built it.
            why = ["a cached file was lost"] if again else self.stale(task)
            if not why:
                return None
            try:
                files, _ = self._files(task, {})
                if task.before:
                    outputs.keep_only(self.plan.root / task.folder, files, with_folders=True)
                outcomes = {
                    planned: self._step(task, planned, trail.within(planned.choices[task.stage].options.timeout))
                    for planned in task.variants
                }
                files, described = self._files(task, outcomes)
                outputs.keep_only(self.plan.root / task.folder, files, with_folders=bool(task.before))
                outputs.publish(self.plan.root, task.folder, files, self._keys, store)
            except (ActionFailed, Mistake, ToolFailure) as error:
                return self._leave_failure(task, trail, error)
            finally:
                self._note(task, trail.events)
            self.records.save(task.name, trail.actions.values())
        self._finish(task, outcomes, described)
        if described.get("failures"):
            del self._finished[task]
            return Failure(Status.MISSED_LIMIT, "\n".join(described["failures"]))
        if not again and all(event.outcome == "cached" for event in trail.events):
            self._listener.restored(task.name, "; ".join(why))
        return None

    def _note(self, task: Task, events: list[ActionEvent]) -> None:
        """A second pass over a task adds to the record only what ran."""
        earlier = {event.name: event for event in self.events.get(task.name, ())}
        later = {event.name: event for event in events if event.outcome != "cached" or event.name not in earlier}
        self.events[task.name] = list((earlier | later).values())

    def _finish(self, task: Task, outcomes: Outcomes, described: dict[str, Any]) -> None:
        self._finished[task] = outcomes
        if described:
            self.manifests[task.variants[0]] = described

    def _earlier(self, task: Task, planned: PlannedVariant) -> dict[str, Outcome]:
        before = task.before
        return {**self._earlier(before, planned), before.stage: self._finished[before][planned]} if before else {}

    def _step(self, task: Task, planned: PlannedVariant, perform: Perform) -> Outcome:
        earlier, choice = self._earlier(task, planned), planned.choices[task.stage]
        given = earlier[task.before.stage].model if task.before else source_model(self.plan, planned.variant.source)
        job = StageJob(self.plan, planned.variant, earlier, perform)
        model = choice.driver.steps[task.stage](job, given, choice.options)
        if task.stage == "compile" and not isinstance(model.file, Product):
            raise Mistake('no stage makes a file to deliver.\nFix: give one of them a driver other than "none"')
        return job.outcome(model)

    def _files(self, task: Task, outcomes: Outcomes, *failures: str) -> tuple[Files, dict[str, Any]]:
        """The task's folder and its variant's manifest. Without `outcomes`, as the task before left them."""
        if not task.before:
            return outputs.export_files(list(outcomes.items())), {}
        planned = task.variants[0]
        stages = self._earlier(task, planned) | ({task.stage: outcomes[planned]} if outcomes else {})
        files, artifact = outputs.variant_files(planned, stages)
        described = manifest.describe(self.plan, planned, stages, artifact, failures)
        if failures or "validate" in stages:
            files[manifest.FILE] = manifest.encode(described)
        return files, described

    def _leave_failure(self, task: Task, trail: Live, error: ActionFailed | Mistake | ToolFailure) -> Failure:
        """Leaves only this run's files, so that no old deliverable can be taken for its result."""
        failed = error if isinstance(error, ActionFailed) else ActionFailed(error)
        cause, message, printed = failed.cause, failed.message, failed.log
        log = outputs.log_name(task.stage, trail.current)
        logs: Files = {log: printed.encode()} if printed else {}
        files, described = self._files(task, {}, message)
        self._replace(task.folder, logs | files, with_folders=bool(task.before))
        for planned in task.variants:
            self.manifests[planned] = described or manifest.describe(self.plan, planned, {}, {}, [message])
            if not task.before:
                with self._lock(planned.folder):
                    self._replace(
                        planned.folder, logs | {manifest.FILE: manifest.encode(self.manifests[planned])}, True
                    )
        status = Status.MISTAKE if isinstance(cause, Mistake) else Status.TOOL_FAILED
        return Failure(status, message, f"{task.folder}/{log}" if printed and status != Status.MISTAKE else None)

    def _replace(self, folder: str, files: Files, with_folders: bool) -> None:
        outputs.keep_only(self.plan.root / folder, files, with_folders)
        outputs.publish(self.plan.root, folder, files, self._keys, self.open_store()[0])

    def _lock(self, folder: str) -> AbstractContextManager[None]:
        name = digest_bytes(folder.encode(errors="surrogateescape"))
        return locked(self.plan.root / FOLDER / "locks" / name, process.raise_if_stopping)

    def open_store(self) -> tuple[Store, Runner]:
        with self._opening:
            if not self._opened:
                store = open_store(self.plan, self._listener.warn)
                self._opened = store, Runner(self.plan, self._keys, store)
            return self._opened


def open_store(plan: Plan, warn: Callable[[str], None]) -> Store:
    try:
        return Store(plan.settings.cache_dir)
    except OSError as error:
        warn(f"the cache {plan.settings.cache_dir} cannot be written ({error.strerror}); using {FOLDER}/cache")
        return Store(plan.root / FOLDER / "cache")
