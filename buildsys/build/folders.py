"""Fills the tasks' folders in `build/`, and tells how a folder differs from what it should hold."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from buildsys.build import boards, manifests
from buildsys.build.manifests import Files
from buildsys.build.ownership import OwnFiles
from buildsys.build.stages import Stages, Task, TaskResults
from buildsys.events import Listener
from buildsys.execute.keys import Keys
from buildsys.execute.workspace import blob_of
from buildsys.manifest.document import Manifest
from buildsys.manifest.outgoing import Outgoing
from buildsys.project.layout import MANIFEST, lock_file
from buildsys.project.variants import PlannedVariant
from buildsys.verdict.boards import amended
from cache.digest import Digest, digest_bytes
from cache.entry import Blob
from cache.locks import locked
from cache.store import Lost
from toolchains.action import Product
from toolchains.envs import process
from toolchains.errors import Mistake

if TYPE_CHECKING:
    from cache.tiers import Cache


class Contents(NamedTuple):
    files: Files
    manifest: Manifest | None = None
    """An export has none. A variant's manifest is among the files only once the variant is validated or has failed."""

    @property
    def failures(self) -> list[str]:
        return self.manifest.failures if self.manifest else []


def digest_of(content: Blob | bytes) -> Digest:
    return digest_bytes(content) if isinstance(content, bytes) else content.digest


class Folders:
    def __init__(self, keys: Keys, stages: Stages, listener: Listener, cache: Callable[[], "Cache"]) -> None:
        self.own = OwnFiles(keys.plan.root, keys.memo, keys.plan.settings.cache_dir)
        self.outgoing = Outgoing(keys.plan)
        self.manifests: dict[PlannedVariant, Manifest] = {}
        """Each variant's manifest, as far as this run has got with it."""
        self.published: dict[Task, Files] = {}
        self.bound_for_board: set[PlannedVariant] = set()
        """This run tries these on a board again, so an earlier failure there must not stop them on the way."""
        self._plan = keys.plan
        self._keys = keys
        self._stages = stages
        self._listener = listener
        self._cache = cache
        self._cleared: set[str] = set()
        """The folders from which this run has removed a finished build."""

    def contents(self, task: Task, results: TaskResults, *failures: str) -> Contents:
        """What the task's folder should hold. With no results, that is what the task before has left."""
        if not task.before:
            return Contents(_export_files(results))
        planned = task.variants[0]
        by_stage = self._stages.results(task.before, planned) | ({task.stage: results[planned]} if results else {})
        files = manifests.variant_files(planned, by_stage)[0]
        manifest = self.outgoing.manifest(manifests.describe(self._plan, planned, by_stage, failures), public=False)
        if manifest.failures or "validate" in by_stage:
            files[MANIFEST] = manifest.encode()
        if run := boards.recall(self._plan, planned, manifest):
            files |= boards.files(on_board := amended(manifest, run), run)
            manifest = manifest if planned in self.bound_for_board else boards.with_hint_to_retry(planned, on_board)
        return Contents(files, manifest)

    def note(self, task: Task, contents: Contents) -> None:
        """Remembers that the task's folder holds these."""
        self.published[task] = contents.files
        if contents.manifest:
            self.manifests[task.variants[0]] = contents.manifest

    def lock(self, task: Task) -> AbstractContextManager[None]:
        return locked(lock_file(self._plan.root, task.folder), process.raise_if_stopping)

    def fault(self, task: Task, files: Files) -> str | None:
        """How the folder differs from these files, if it does. A log may be missing, since the cache may lose it."""
        for name, how in self._wrong_files(task.folder, files):
            if (name, how) == (MANIFEST, "differs"):
                return "the limits or the manifest changed"
            if how == "differs" or not name.endswith(".log"):
                ours = how != "differs" and task.folder in self._cleared
                return f"after {task.before.stage}" if task.before and ours else f"{task.folder}/{name} {how}"
        return None

    def _wrong_files(self, folder: str, files: Files) -> Iterator[tuple[str, str]]:
        for name, content in files.items():
            if (found := self._keys.current(f"{folder}/{name}")) != digest_of(content):
                yield name, "differs" if found else "is missing"

    def clear_for(self, task: Task) -> None:
        """Removes what this stage and the later ones made last time, so that a kill leaves no old verdict."""
        if task.before:
            if (self._plan.root / task.folder / MANIFEST).exists():
                self._cleared.add(task.folder)
            self.own.remove_file(task.variants[0].archive)
            self.own.remove(task.folder, keep=self.contents(task, {}).files)

    def publish(self, task: Task, folder: str, files: Files) -> None:
        """Raises Lost if the cache lacks a file, or Mistake if a user's file is in the way."""
        self.own.require(folder, files)
        wrong = {name: files[name] for name, _ in self._wrong_files(folder, files)}
        self.own.remove(folder, keep=files.keys() - wrong)
        blobs = {name: content for name, content in wrong.items() if isinstance(content, Blob)}

        def copy_out(logs: bool) -> None:
            wanted = ((blob, self._plan.root / folder / name) for name, blob in blobs.items())
            chosen = [(blob, path) for blob, path in wanted if path.name.endswith(".log") is logs]
            with self.own.writing(folder, {path.name: blob.digest for blob, path in chosen}):
                self._cache().copy_out(chosen, partial(self._listener.transfer, task.name))

        try:
            copy_out(logs=True)
        except Lost:
            if self._plan.settings.push:  # A lost log is worth running a tool for only if that repairs the remote.
                raise
        copy_out(logs=False)
        # These come last, so that a manifest is written only after everything that it speaks of.
        self.own.write(folder, {name: content for name, content in wrong.items() if isinstance(content, bytes)})

    def leave_failure(self, task: Task, message: str, logs: Files) -> None:
        """Leaves only this run's files, so that nobody takes an old deliverable for its result."""
        files, shared = self.contents(task, {}, message)
        for planned in task.variants:
            self.manifests[planned] = shared or self.outgoing.manifest(
                manifests.describe(self._plan, planned, {}, [message]), public=False
            )
            last = {MANIFEST: self.manifests[planned].encode()}
            with suppress(OSError, Mistake):  # The disk, or a file in the way, may be the very trouble.
                self.own.remove(planned.folder, keep=files.keys() - last)
                self.own.remove_file(planned.archive)
                try:
                    self.publish(task, planned.folder, logs | files | last)
                except (Lost, Mistake):  # The earlier stages' files are not worth running a tool for.
                    self.publish(task, planned.folder, logs | last)
        if not task.before:
            with suppress(OSError, Mistake):
                self.publish(task, task.folder, logs)

    def salvage(self, task: Task, digest: str) -> bool:
        """Stores a lost blob again if it still lies in `build/`. Running its tool again might give other bytes."""
        for earlier in filter(self._stages.finished.__contains__, task.chain):
            for name, content in self.published[earlier].items():
                if isinstance(content, Blob) and content.digest == digest:
                    with suppress(OSError):
                        if self._cache().store.add(self._plan.root / earlier.folder / name) == content:
                            return True
        return False


def _export_files(results: TaskResults) -> Files:
    files: Files = {}
    for planned, result in results.items():
        files |= manifests.logs_of("export", result)
        model = result.model
        if type(model.file) is Product and blob_of(model.file) not in files.values():
            first = f"exported{model.suffix}"
            name = f"exported-{Path(planned.folder).name}{model.suffix}" if first in files else first
            files[name] = blob_of(model.file)
    return files
