"""Gets the model that an export starts from."""

import posixpath

from buildsys.project.lockfile import hub_key, may_move
from buildsys.project.plan import Plan
from buildsys.project.preflight import source_fault
from buildsys.project.sources import source_suffix
from toolchains.action import File, Folder
from toolchains.driver import Job, Model, Origin
from toolchains.errors import Mistake
from toolchains.formats.kinds import ARCHIVE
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
