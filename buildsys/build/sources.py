"""The model that an export starts from."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from buildsys.build.job import Done, StageJob
from buildsys.events import Listener
from buildsys.execute.executor import Executor
from buildsys.execute.keys import Keys
from buildsys.execute.workspace import ActionFailed, InputChanged
from buildsys.project.lockfile import hub_key
from buildsys.project.plan import Plan
from buildsys.project.preflight import source_fault
from buildsys.project.sources import source_suffix
from cache.ledger import Ledger
from cache.memo import DigestMemo
from toolchains.action import Action, File, Folder
from toolchains.driver import Job, Model, Origin, Variant, load_driver
from toolchains.errors import Mistake
from toolchains.kinds import ARCHIVE
from toolchains.samples.select import Selection
from toolchains.steps import code, fetch


def source_model(plan: Plan, job: Job, unpack: bool = True) -> Model:
    """Without `unpack`, an archive stays whole unless the recipe names a file in it."""
    origin = job.variant.origin
    model = _whole(plan, job, origin)
    if model.suffix == ARCHIVE and (unpack or origin.member):
        return fetch.unpacked(job, model, origin.member)
    if origin.member:
        raise Mistake(f"{origin.file or origin.name} is not an archive.\nFix: remove file from [source]")
    return model


def floats(origin: Origin) -> bool:
    """Whether its name may stand for other bytes tomorrow."""
    return origin.kind == "url" or (origin.kind == "hub" and not re.fullmatch(r"[0-9a-f]{40}", origin.revision or ""))


def _whole(plan: Plan, job: Job, origin: Origin) -> Model:
    if origin.kind == "url":
        return fetch.from_url(job, origin.name, str(plan.locked("url", origin.name, origin)["digest"]))
    if origin.kind == "hub":
        revision = plan.locked("hub", hub_key(origin), origin)["revision"] if floats(origin) else origin.revision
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


def describe_source(plan: Plan, source: str, exporter: str, listener: Listener) -> Mapping[str, Any]:
    """Writes nothing in the project."""
    driver = load_driver(exporter)
    if not driver.describe:
        return {}
    keys = Keys(plan, DigestMemo(Ledger(None)))
    runner = Executor(plan, keys, listener)

    def perform(action: Action) -> Done:
        def announce(delay: str | None) -> None:
            listener.working(source, delay or action.name)

        facts = keys.facts(action)
        return Done(action, facts, runner.result(source, action, facts, driver.options().timeout, announce).entry)

    job = StageJob(
        plan, Variant(plan.root, Origin("path", source), "", "", {}, None, None, plan.sdk_names), {}, perform
    )
    try:
        return driver.describe(job, source_model(plan, job))
    except ActionFailed as failure:
        raise failure.plain() from None
    except InputChanged as path:
        raise Mistake(f"{path} changed while it was read.\nFix: try again") from None
    finally:
        runner.close()
