"""Gets the model that an export starts from."""

import posixpath
from collections.abc import Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

from buildsys.build.actions import Actions, StageJob
from buildsys.events import Listener
from buildsys.execute.keys import KeyParts, Keys
from buildsys.execute.workspace import ActionFailed, InputChanged
from buildsys.project.lockfile import hub_key, may_move
from buildsys.project.plan import Plan
from buildsys.project.preflight import source_fault
from buildsys.project.sources import source_suffix
from cache.entry import Entry
from cache.ledger import Ledger
from cache.memo import DigestMemo
from toolchains.action import Action, File, Folder
from toolchains.driver import Job, Model, Origin, Variant
from toolchains.errors import Mistake
from toolchains.formats.kinds import ARCHIVE
from toolchains.registry import load_driver
from toolchains.samples.select import Selection
from toolchains.steps import code, fetch

if TYPE_CHECKING:
    from buildsys.execute.executor import Executor


def source_model(plan: Plan, job: Job, unpack: bool = True) -> Model:
    """Without `unpack`, an archive stays whole unless the recipe names a file in it."""
    origin = job.variant.origin
    model = _whole(plan, job, origin)
    if model.suffix == ARCHIVE and (unpack or origin.member):
        return fetch.unpacked(job, model, origin.member)
    if origin.member:
        raise Mistake(f"{origin.file or origin.name} is not an archive.\nFix: remove file from [source]")
    return model


def _whole(plan: Plan, job: Job, origin: Origin) -> Model:
    if origin.kind == "url":
        return fetch.from_url(job, origin.name, str(plan.locked("url", origin.name, origin)["digest"]))
    if origin.kind == "hub":
        revision = plan.locked("hub", hub_key(origin), origin)["revision"] if may_move(origin) else origin.revision
        return fetch.from_hub(job, origin.name, str(revision), origin.file)
    if origin.kind == "python":
        return Model(code.files(job, origin.name, origin.inputs, "source"), source_suffix(plan.root, origin))
    source = origin.name
    if fault := source_fault(plan, source, opaque=True):
        raise Mistake(f"{source} {fault}")
    suffix = source_suffix(plan.root, Origin("path", source))
    if not suffix.endswith("/"):
        return Model(File(source, "source"), suffix)
    paths = job.files(Selection("source", (source,)))
    return Model(Folder(tuple((posixpath.relpath(path, source), path) for path in paths), "source"), suffix)


class _Describing(Actions):
    def __init__(self, source: str, executor: "Executor") -> None:
        super().__init__(source, executor.keys)
        self._executor = executor

    def result(self, action: Action, parts: KeyParts, timeout: float) -> Entry:
        def announce(delay: str | None) -> None:
            self._executor.listener.working(self.task, delay or action.name)

        return self._executor.result(self.task, action, parts, timeout, announce).entry


def describe_source(plan: Plan, source: str, exporter: str, listener: Listener) -> Mapping[str, Any]:
    """Asks a driver about a model that is in no recipe yet. It writes nothing in the project."""
    from buildsys.execute.executor import Executor  # A build whose tasks are all fresh never needs it.

    driver = load_driver(exporter)
    if not driver.describe:
        return {}
    variant = Variant(plan.root, Origin("path", source), "", "", {}, None, None, plan.sdk_names)
    with closing(Executor(Keys(plan, DigestMemo(Ledger(None))), listener)) as executor:
        job = StageJob(variant, {}, _Describing(source, executor), driver.options().timeout)
        try:
            return driver.describe(job, source_model(plan, job))
        except ActionFailed as failure:
            raise failure.plain() from None
        except InputChanged as path:
            raise Mistake(f"{path} changed while it was read.\nFix: try again") from None
