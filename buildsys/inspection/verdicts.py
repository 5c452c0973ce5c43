"""What one target will make of a model."""

import re
import shlex
from dataclasses import asdict
from functools import cache
from typing import Any

import tomli

from buildsys.inspection.models import Opened
from buildsys.project.targets import LoadedTarget
from toolchains.driver import Placement
from toolchains.errors import Mistake
from toolchains.formats.tflite import kernels
from toolchains.formats.tflite.graph import Graph
from toolchains.placement.predict import predict
from toolchains.placement.rules import FLOAT_FIX, Judge
from toolchains.precisions import satisfies
from toolchains.targets.accelerator import RULE_SETS

Verdict = dict[str, Any]
_ON_HOST = ("none", "legalize")
"""The compile drivers that leave the operators to a TFLite interpreter."""


@cache
def rule_set(name: str) -> dict[str, Any]:
    return tomli.loads((RULE_SETS / f"{name}.toml").read_text(encoding="utf-8"))


def judge_of(target: LoadedTarget) -> Judge:
    runtime = target.profile.board().runtime
    if runtime and (unknown := kernels.unknown(runtime)):
        raise Mistake(f"{target.layers.place('runtime')}: {target.name} {unknown}")
    return Judge(runtime, target.accelerator, map(rule_set, target.accelerator.get("rule_sets", ())))


def verdict(model: Opened, target: LoadedTarget, try_rewrites: bool) -> Verdict:
    """`summary` is set where the placement's numbers are not the answer."""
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
        from toolchains.placement.legalizing import account  # with numpy

        result["placement"], result["after_build"] = account.rehearse(graph, judge, now.placement)
    return result


def _of_compiled(made: dict[str, Any], target: LoadedTarget) -> Verdict:
    wanted = target.profile.compiler.get("accelerator_config")
    origin = f"compiled by {made['compiler']} for {made['config'] or 'the ' + made['npu']}"
    matches: bool | None
    if made["op"] != target.profile.compiled_op:
        matches, summary = False, f"not for this target: {origin}"
    elif "archs" in made:
        matches, summary = _of_context(made, target, origin)
    elif not (made["config"] and wanted):
        matches, summary = None, f"{origin}; which model of that NPU, the file does not say"
    else:
        matches = made["config"] == wanted
        summary = f"for this target: {origin}" if matches else f"not for this target ({wanted}): {origin}"
    result: Verdict = {"summary": summary, "compiled_for_target": matches, "next": None}
    if matches is False:
        error = {"reason": f"it was {origin}", "fix": "build the model that it was compiled from, for this target"}
        result["placement"] = asdict(Placement("predicted", loads=False, errors=(error,)))
    return result


def _of_context(made: dict[str, Any], target: LoadedTarget, origin: str) -> tuple[bool | None, str]:
    """For Qualcomm's context binaries."""
    soc_model, arch = (target.profile.compiler.get(key) for key in ("soc_model", "htp_arch"))
    runtime = target.profile.board().runtime
    if len(made["archs"]) > 1:
        return False, f"not for this target: {origin}, though that SoC has no HTP"
    if made["archs"] and arch not in made["archs"]:
        return False, f"not for this target (HTP v{arch}): {origin}"
    if runtime and made["release"] and _release(runtime) < _release(made["release"]):
        return False, f"too new for this target (QAIRT {runtime}): {origin}"
    # Releases before 2.49 record the SoC's name, but not its number.
    if made["soc_model"] == soc_model if made["soc_model"] else str(made["soc"]).lower() == target.name:
        return True, f"for this target: {origin}"
    if made["archs"]:
        return None, f"{origin}; the HTP version is this target's, so it may load"
    return None, f"{origin}; for which version, the file does not say"


def _release(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:2]]
