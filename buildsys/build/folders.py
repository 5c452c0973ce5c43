"""The tasks' folders in `build/`, during one run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from buildsys.build import contents, manifests
from buildsys.build.contents import Files
from buildsys.build.ownership import OwnFiles
from buildsys.build.stages import Stages, Task
from buildsys.events import Listener
from buildsys.execute.keys import Keys
from buildsys.project.layout import MANIFEST
from buildsys.project.plan import Plan
from buildsys.project.state import FOLDER
from buildsys.project.variants import PlannedVariant
from cache.digest import digest_bytes
from cache.entry import Blob
from cache.locks import locked
from cache.store import Lost
from toolchains.envs import process
from toolchains.errors import Mistake

if TYPE_CHECKING:
    from cache.tiers import Cache


class Folders:
    def __init__(
        self, plan: Plan, keys: Keys, own: OwnFiles, stages: Stages, listener: Listener, cache: Callable[[], "Cache"]
    ) -> None:
        self._plan = plan
        self._keys = keys
        self._own = own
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
        for name, how in contents.wrong_files(task.folder, files, self._keys):
            if (name, how) == (MANIFEST, "differs"):
                return "the limits or the manifest changed"
            if how == "differs" or not name.endswith(".log"):
                ours = how != "differs" and task.folder in self._cleared
                return f"after {task.before.stage}" if task.before and ours else f"{task.folder}/{name} {how}"
        return None

    def clear_for(self, task: Task) -> None:
        """Removes what this stage and the later ones made last time, so that a kill leaves no old verdict."""
        if task.before:
            if (self._plan.root / task.folder / MANIFEST).exists():
                self._cleared.add(task.folder)
            self._own.remove_file(task.variants[0].archive)
            self._own.remove(task.folder, keep=self._stages.files(task, {})[0])

    def publish(self, task: Task, folder: str, files: Files) -> None:
        """Raises Lost, or Mistake if a user's file is in the way."""
        self._own.require(folder, files)
        wrong = {name: files[name] for name, _ in contents.wrong_files(folder, files, self._keys)}
        self._own.remove(folder, keep=files.keys() - wrong)
        blobs = {name: content for name, content in wrong.items() if isinstance(content, Blob)}

        def copy_out(logs: bool) -> None:
            wanted = ((blob, self._plan.root / folder / name) for name, blob in blobs.items())
            chosen = [(blob, path) for blob, path in wanted if path.name.endswith(".log") is logs]
            with self._own.writing(folder, {path.name: blob.digest for blob, path in chosen}):
                self._cache().copy_out(chosen, partial(self._listener.transfer, task.name))

        try:
            copy_out(logs=True)
        except Lost:
            if self._plan.settings.push:  # only to repair the remote is a log worth running a tool for
                raise
        copy_out(logs=False)
        # Last, so that a manifest is written only after everything that it speaks of.
        self._own.write(folder, {name: content for name, content in wrong.items() if isinstance(content, bytes)})

    def leave_failure(self, task: Task, message: str, logs: Files) -> dict[PlannedVariant, dict[str, Any]]:
        """Leaves only this run's files, so that no old deliverable is taken for its result. Returns the manifests."""
        files, described = self._stages.files(task, {}, message)
        found = {each: described or self._stages.failed_export(each, message) for each in task.variants}
        for planned, verdict in found.items():
            last = {MANIFEST: manifests.encode(verdict)}
            with suppress(OSError, Mistake):  # the disk, or a file in the way, may be the very trouble
                self._own.remove(planned.folder, keep=files.keys() - last)
                self._own.remove_file(planned.archive)
                try:
                    self.publish(task, planned.folder, logs | files | last)
                except (Lost, Mistake):  # not worth running a tool for
                    self.publish(task, planned.folder, logs | last)
        if not task.before:
            with suppress(OSError, Mistake):
                self.publish(task, task.folder, logs)
        return found

    def salvage(self, task: Task, digest: str) -> bool:
        """Stores a lost blob again if it still lies in `build/`. Running its tool again might give other bytes."""
        for earlier in filter(self._stages.finished.__contains__, task.chain):
            for name, content in self._stages.files(earlier, self._stages.finished[earlier])[0].items():
                if isinstance(content, Blob) and content.digest == digest:
                    with suppress(OSError):
                        if self._cache().store.add(self._plan.root / earlier.folder / name) == content:
                            return True
        return False
