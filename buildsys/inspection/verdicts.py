"""Works out what one target will make of a model."""

import shlex
from dataclasses import asdict
from typing import Any, TypedDict

from buildsys.inspection import compiled
from buildsys.inspection.models import Opened
from buildsys.project.targets import LoadedTarget
from toolchains.driver import Placement
from toolchains.errors import Mistake
from toolchains.formats.tflite import kernels
from toolchains.formats.tflite.graph import Graph
from toolchains.placement.predict import predict
from toolchains.placement.rules import FLOAT_FIX, Judge
from toolchains.precisions import satisfies
from toolchains.targets.accelerator import rule_set

_ON_HOST = ("none", "legalize")
"""The compile drivers that leave the operators to a TFLite interpreter."""


class Verdict(TypedDict, total=False):
    """The fields of `modelmake inspect --json` that depend on the target. docs/inspect.md describes them."""

    target: str
    runtime: str | None
    accelerator: str | None
    caveat: str | None
    placement: dict[str, Any]
    after_build: dict[str, Any] | None
    summary: str | None
    """It is set wherever the placement's numbers are not the answer."""
    next: str | None
    warnings: list[str]
    compiled_for_target: bool | None


def judge_of(target: LoadedTarget) -> Judge:
    runtime = target.profile.board().runtime
    if runtime and (unknown := kernels.unknown(runtime)):
        raise Mistake(f"{target.layers.place('runtime')}: {target.name} {unknown}")
    return Judge(runtime, target.accelerator, map(rule_set, target.accelerator.get("rule_sets", ())))


def verdict(model: Opened, target: LoadedTarget, try_rewrites: bool) -> Verdict:
    result: Verdict = {
        "target": target.name,
        "runtime": target.profile.board().runtime,
        "accelerator": target.accelerator.get("name") or None,
        "caveat": target.accelerator.get("caveat") or None,
        "placement": asdict(Placement()),
        "after_build": None,
        "summary": None,
        "next": f"modelmake init {shlex.quote(model.name)} --target {shlex.quote(target.name)}",
        "warnings": [],
    }
    driver, precision = target.profile.compiler["driver"], model.facts["precision"]
    made = model.facts["compiled"]
    if made and made["op"] not in target.accelerator.get("custom_ops", ()):
        return result | _of_compiled(made, target)
    if target.profile.onnx_only and model.graph:
        return result | {"summary": "it is built from ONNX only, so start from an ONNX export", "next": None}
    if target.profile.onnx_only:
        return result | {"summary": f"only its compiler ({driver}) can tell"}
    if not model.graph:
        return result | {"summary": "only a build can tell: it must be converted first, which changes its operators"}
    if driver not in _ON_HOST:
        suits = any(satisfies(precision, each) for each in target.profile.precisions)
        if suits:
            return result | {"summary": f"only its compiler ({driver}) can tell"}
        fix = FLOAT_FIX if precision == "dynamic-int8" else f"build it as {' or '.join(target.profile.precisions)}"
        return result | {"summary": f"its NPU has no {precision}", "warnings": [f"it is {precision}.\nFix: {fix}"]}
    return result | _predicted(model.graph, judge_of(target), try_rewrites and driver == "legalize")


def _predicted(graph: Graph, judge: Judge, try_rewrites: bool) -> Verdict:
    now = predict(graph, judge)
    result: Verdict = {"placement": now.placement, "warnings": now.warnings}
    if try_rewrites and (now.placement["refusals"] or now.placement["errors"]):
        from toolchains.placement.legalizing import account  # It imports numpy, which is slow.

        result["placement"], result["after_build"] = account.rehearse(graph, judge, now.placement)
    return result


def _of_compiled(made: compiled.Made, target: LoadedTarget) -> Verdict:
    matches, summary = compiled.match(made, target.name, target.profile)
    result: Verdict = {"summary": summary, "compiled_for_target": matches, "next": None}
    if matches is False:
        fix = "build the model that it was compiled from, for this target"
        error = {"reason": f"it was compiled {compiled.origin_of(made)}", "fix": fix}
        result["placement"] = asdict(Placement("predicted", loads=False, errors=(error,)))
    return result
