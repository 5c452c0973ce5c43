"""`built_from` in a manifest: what went into a variant, so that two builds can be told apart."""

import posixpath
from collections.abc import Mapping
from typing import Any

from buildsys.engine.job import Outcome
from buildsys.project.variants import PlannedVariant
from cache.digest import digest_json
from toolchains.action import File, Folder, Product
from toolchains.driver import Origin
from toolchains.packing import is_inside


def describe(planned: PlannedVariant, outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    stages = {stage: asked | _result(outcomes.get(stage)) for stage, asked in settings(planned).items()}
    code = {
        f"{done.action.worker.module.removeprefix('toolchains.')}:{done.action.worker.function}": done.facts.worker[:8]
        for outcome in outcomes.values()
        for done in outcome.actions
    }
    source = _source(planned.variant.origin, outcomes)
    return {"source": source, "files": _files(outcomes), "stages": stages, "code": code}


def settings(planned: PlannedVariant) -> dict[str, dict[str, Any]]:
    """By stage, with defaults filled in."""
    found: dict[str, dict[str, Any]] = {}
    before = None
    for stage, choice in planned.choices.items():
        # A tool that does two stages in one run reads the first one's options, so the second's defaults would mislead.
        options = choice.options.model_dump(
            mode="json", exclude={"timeout"}, exclude_unset=choice.name == before
        ).items()
        before = choice.name
        found[stage] = {
            "driver": choice.name,
            "options": {key: each for key, each in options if each not in (None, [], {})},
        }
    found["validate"]["options"] |= {"waive": sorted(planned.limits.waive)} if planned.limits.waive else {}
    return found


def _result(outcome: Outcome | None) -> dict[str, Any]:
    file = outcome.model.file if outcome else None
    return {"finished": bool(outcome), "result": file.digest if isinstance(file, Product) else None}


def _source(origin: Origin, outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    """A source in the project has its digest among the files."""
    name = origin.name.partition("?")[0] if origin.kind == "url" else origin.name  # a query may hold a token
    if origin.kind == "path" and not is_inside(name):  # the folders on the way are the builder's own
        name = posixpath.basename(name)
    found = {"kind": origin.kind, "name": "/".join(filter(None, (name, origin.file, origin.member)))}
    if origin.kind in ("url", "hub") and "export" in outcomes:
        download = outcomes["export"].actions[0]
        found["digest"] = next(iter(download.entry.outputs.values())).digest
        found |= {key: value for key, value in download.action.options.items() if key == "revision"}
    return found


def _files(outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    """By label. As in a key, a file's path does not count, and a sample's class does."""
    keyed: dict[str, dict[str, str]] = {}
    samples: dict[str, dict[str, int]] = {}
    for done in (done for outcome in outcomes.values() for done in outcome.actions):
        for name, given in done.action.inputs.items():
            if isinstance(given, File | Folder):
                digests = done.facts.inputs[name]
                keyed.setdefault(given.label, {}).update(digests if isinstance(given, Folder) else {digests: digests})
                if "distinct" in done.entry.data:
                    samples.setdefault(given.label, {"samples": done.entry.data["count"]})
    return {
        label: {"count": len(digests), **samples.get(label, {}), "digest": _digest(digests)}
        for label, digests in keyed.items()
        if digests
    }


def _digest(digests: Mapping[str, str]) -> str:
    return next(iter(digests.values())) if len(digests) == 1 else digest_json(digests)
