"""The tasks' folders in `build/`, during one run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from buildsys.engine import manifest, outputs
from buildsys.engine.events import Listener
from buildsys.engine.keys import Keys
from buildsys.engine.outputs import Files
from buildsys.engine.stages import Stages, Task
from buildsys.engine.state import FOLDER
from buildsys.project.plan import Plan
from buildsys.project.variants import PlannedVariant
from cache.digest import digest_bytes
from cache.entry import Blob
from cache.locks import locked
from cache.store import Lost
from toolchains.envs import process

if TYPE_CHECKING:
    from cache.tiers import Cache


class Folders:
    def __init__(
        self, plan: Plan, keys: Keys, stages: Stages, listener: Listener, cache: Callable[[], "Cache"]
    ) -> None:
        self._plan = plan
        self._keys = keys
        self._stages = stages
        self._listener = listener
        self._cache = cache
        self._cleared: set[str] = set()
        """The folders from which this run has removed a finished build."""

    def lock(self, task: Task) -> AbstractContextManager[None]:
        name = digest_bytes(task.folder.encode(errors="surrogateescape"))
        return locked(self._plan.root / FOLDER / "locks" / name, process.raise_if_stopping)

    def fault(self, task: Task, files: Files) -> str | None:
        """How the folder differs from these files, if it does. A log may be missing, since it may be lost."""
        for name, how in outputs.wrong_files(task.folder, files, self._keys):
            if (name, how) == (manifest.FILE, "differs"):
                return "the limits or the manifest changed"
            if how == "differs" or not name.endswith(".log"):
                ours = how != "differs" and task.folder in self._cleared
                return f"after {task.before.stage}" if task.before and ours else f"{task.folder}/{name} {how}"
        return None

    def clear_for(self, task: Task) -> None:
        """Removes what this stage and the later ones made last time, so that a kill leaves no old verdict."""
        if task.before:
            if (self._plan.root / task.folder / manifest.FILE).exists():
                self._cleared.add(task.folder)
            outputs.remove(self._plan.root / task.variants[0].archive)
            outputs.keep_only(self._plan.root / task.folder, self._stages.files(task, {})[0], with_folders=True)

    def publish(self, task: Task, folder: str, files: Files) -> None:
        """Raises Lost."""
        root = self._plan.root
        outputs.keep_only(root / folder, files, with_folders=folder != task.chain[0].folder)
        copy_out = partial(self._cache().copy_out, meter=partial(self._listener.transfer, task.name))
        logs = {name: content for name, content in files.items() if name.endswith(".log")}
        try:
            outputs.publish(root, folder, logs, self._keys, copy_out)
        except Lost:
            if self._plan.settings.push:  # only to repair the remote is a log worth running a tool for
                raise
        outputs.publish(root, folder, {name: files[name] for name in files.keys() - logs}, self._keys, copy_out)

    def leave_failure(self, task: Task, message: str, logs: Files) -> dict[PlannedVariant, dict[str, Any]]:
        """Leaves only this run's files, so that no old deliverable is taken for its result. Returns the manifests."""
        files, described = self._stages.files(task, {}, message)
        manifests = {
            each: described or manifest.describe(self._plan, each, {}, {}, [message]) for each in task.variants
        }
        for planned, verdict in manifests.items():
            last = {manifest.FILE: manifest.encode(verdict)}
            with suppress(OSError):  # the disk may be the very trouble
                outputs.remove(self._plan.root / planned.folder / manifest.FILE)
                outputs.remove(self._plan.root / planned.archive)
                try:
                    self.publish(task, planned.folder, logs | files | last)
                except Lost:  # not worth running a tool for
                    self.publish(task, planned.folder, logs | last)
        if not task.before:
            with suppress(OSError):
                self.publish(task, task.folder, logs)
        return manifests

    def salvage(self, task: Task, digest: str) -> bool:
        """Stores a lost blob again if it still lies in `build/`. Running its tool again might give other bytes."""
        for earlier in filter(self._stages.finished.__contains__, task.chain):
            for name, content in self._stages.files(earlier, self._stages.finished[earlier])[0].items():
                if isinstance(content, Blob) and content.digest == digest:
                    with suppress(OSError):
                        if self._cache().store.add(self._plan.root / earlier.folder / name) == content:
                            return True
        return False
