"""`manifest.json`: what a build folder holds, and how good it is. The same build gives the same bytes."""

import json
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from buildsys.build.job import Done, Outcome
from buildsys.project.plan import Plan
from buildsys.project.variants import PlannedVariant
from buildsys.verdict.judge import judge
from cache.digest import digest_json
from toolchains.action import File, Folder, Product, Program
from toolchains.driver import Model, Origin, Placement, Tensor
from toolchains.packing import is_inside

FORMAT = 1
_WORST_LAYERS = 20


def describe(
    plan: Plan,
    planned: PlannedVariant,
    outcomes: Mapping[str, Outcome],
    artifact: Mapping[str, Any],
    failures: Sequence[str],
) -> dict[str, Any]:
    """`outcomes` are those of the stages that finished; `artifact` has its name, digest and size, if any."""
    built = [outcome.model for stage, outcome in outcomes.items() if stage != "export"]
    model = built[-1] if built else None
    warnings = [warning for outcome in outcomes.values() for warning in outcome.warnings]
    exported = outcomes["export"].model if "export" in outcomes else None
    fixed = exported.fixed_inputs if exported else {}
    verdict = judge(planned, outcomes, artifact.get("size"))
    failures = [*failures, *verdict.failures]
    warnings += (*verdict.warnings, *_overlap(outcomes))
    failures += _moved_again(planned, model, fixed) if model and "validate" in outcomes else ()
    tools: dict[str, Any] = {}
    for done in (done for outcome in outcomes.values() for done in outcome.actions):
        tools[done.action.tool.name] = tools.get(done.action.tool.name, {}) | _tool(plan, done)
    variant = planned.exported_as(exported) if exported else planned.variant
    preprocess = variant.preprocess.items()
    return {
        "format": FORMAT,
        "recipe": planned.recipe,
        "target": planned.variant.target,
        "bsp": planned.variant.bsp,
        "runtime": planned.variant.runtime,
        "needs_runtime": model.needs_runtime if model else None,
        "delegate": planned.target.profile.delegate,
        "passed": "validate" in outcomes and not failures,
        "failures": list(failures),
        "warnings": list(dict.fromkeys(warnings)),
        **{key: artifact.get(key) for key in ("artifact", "digest", "size")},
        "precision": model.precision if model else None,
        "inputs": [_from_source(each, fixed.get(each["name"])) for each in model.inputs] if model else [],
        "outputs": list(model.outputs) if model else [],
        "assembly": list(exported.original.assembly) if exported else [],
        "extras": {name: each.digest for name, each in exported.extras.items()} if exported else {},
        "preprocess": {key: each[0] if isinstance(each, list) and len(each) == 1 else each for key, each in preprocess},
        "scaling_from": variant.scaling_from,
        "task": model.measurement.task if model else None,
        "classes": model.measurement.observed.get("classes") if model else None,
        "headline": verdict.headline,
        "accuracy": verdict.accuracy,
        "metrics": dict(model.metrics) if model else {},
        "measured_on": model.measurement.measured_on if model else None,
        "measured_in": model.runs_in if model and model.measurement.measured_on == "deliverable" else None,
        "limits": verdict.limits,
        "default_limits": verdict.default_limits,
        "checks": verdict.checks,
        "worst_layers": list(model.measurement.observed.get("layers", ())[:_WORST_LAYERS]) if model else [],
        "placement": asdict(model.placement if model else Placement()),
        "rewrites": list(model.rewrites) if model else [],
        "tools": tools,
        # Only where the manifest is written: every stage of every variant is described in a run with nothing to do.
        "built_from": _built_from(planned, outcomes) if failures or "validate" in outcomes else None,
        "examples": {"digest": model.measurement.examples.digest, "size": model.measurement.examples.size}
        if model and model.measurement.examples
        else None,
        "layer_errors": model.measurement.observed.get("layer_errors") if model else None,
    }


def _from_source(tensor: Tensor, exported: Sequence[int] | None) -> Tensor:
    """With `axes` that count from the source, and not from the export that moved them."""
    if not exported:
        return tensor
    axes = [exported[axis] for axis in tensor["axes"] or range(len(exported))]
    return {**tensor, "axes": None if axes == sorted(axes) else axes}


def _moved_again(planned: PlannedVariant, model: Model, fixed: Collection[str]) -> Iterator[str]:
    for tensor in (each for each in model.inputs if each["name"] in fixed and each["axes"]):
        yield (
            f'the tools of {planned.variant.target} do not keep input_layout: "{tensor["name"]}" has become '
            f'{tensor["shape"]}.\nFix: set input_layout = "nhwc" in [target.{planned.variant.target}.export]'
        )


def _overlap(outcomes: Mapping[str, Outcome]) -> Iterator[str]:
    """By content, so that a copy under another name counts."""
    read = [done.facts.files for outcome in outcomes.values() for done in outcome.actions]
    calibration = {digest for files in read for digest in files.get("calibration", {}).values()}
    validation = {path: digest for files in read for path, digest in files.get("validation", {}).items()}
    if both := sum(digest in calibration for digest in validation.values()):
        yield (
            f"{both} of the {len(validation)} validation files were also calibrated on, which flatters the result.\n"
            "Fix: keep the two sets apart"
        )


def _tool(plan: Plan, done: Done) -> dict[str, Any]:
    identity = {"identity": digest_json(done.facts.tool)}
    if isinstance(done.action.tool, Program):
        version = done.entry.data.get("tool_version")
        return {"versions": {done.action.tool.name: version}, **identity} if version else identity
    pins = plan.pins(done.action.tool)
    return {"python": pins.python, "versions": pins.tool_versions, **identity}


def encode(manifest: Mapping[str, Any]) -> bytes:
    return json.dumps(manifest, indent=2).encode() + b"\n"


def _built_from(planned: PlannedVariant, outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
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
