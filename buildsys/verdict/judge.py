"""From what the stages left to whether a variant passes, and why."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from buildsys.build.job import Outcome
from buildsys.project.variants import PlannedVariant
from buildsys.verdict import advice, input_checks, limits, output_checks
from buildsys.verdict.findings import Build, Finding
from toolchains.driver import Placement

NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Verdict:
    failures: list[str]
    limits: dict[str, float]
    warnings: list[str] = field(default_factory=list)
    default_limits: list[str] = field(default_factory=list)
    checks: list[dict[str, Any]] = field(default_factory=list)
    headline: str | None = None
    accuracy: str = NOT_MEASURED


def judge(planned: PlannedVariant, outcomes: Mapping[str, Outcome], size: int | None) -> Verdict:
    """`outcomes` are those of the stages that finished."""
    unusable = list(_unusable(outcomes["compile"].model.placement)) if "compile" in outcomes else []
    if unusable or "validate" not in outcomes:
        return Verdict(unusable, planned.limits.stated)
    build = Build(planned, outcomes, size)
    checked, in_force, waived = list(output_checks.findings(build)), limits.in_force(build), planned.limits.waive
    found = [each for each in checked if each.check not in waived]
    # Once a check has named the cause, a default limit would only tell of its effect, with vaguer advice.
    explained = any(each.fails and each.of_accuracy for each in found)
    found += [each for each in limits.findings(build) if not (explained and each.check == "default-accuracy")]
    headline = limits.headline(build)
    measured = headline is not None and build.value(headline) is not None
    failing = [each for each in found if each.fails]
    failures = [_told(each) for each in failing]
    failed = [place for place, each in enumerate(failing) if each.of_accuracy]
    if failed and not build.passed_through and not any(each.check in input_checks.NAMES for each in failing):
        failures[failed[-1]] += f"\n{advice.for_search(build)}"
    return Verdict(
        failures,
        {each.name: each.bound for each in in_force},
        [*(_told(each) for each in found if not each.fails), *_notes(build, found, measured)],
        [each.name for each in in_force if each.waiver],
        [
            {
                "name": each.check,
                "fails": each.fails,
                "waived": each.check in waived,
                "tensor": each.tensor,
                "message": each.message,
            }
            for each in checked
        ],
        headline,
        "failed" if failed else "passed" if measured else NOT_MEASURED,
    )


def quantizing_lost_accuracy(manifest: Mapping[str, Any]) -> bool:
    """As against a fault in what both models are fed."""
    failing = (each["name"] for each in manifest.get("checks", ()) if each["fails"] and not each["waived"])
    return manifest.get("accuracy") == "failed" and not any(name in input_checks.NAMES for name in failing)


def _unusable(placement: Placement) -> Iterator[str]:
    verdict = "the target's runtime cannot load the model" if placement.loads is False else None
    for error in placement.errors:
        yield f"{verdict or 'the model will not work on the target'}: {error['reason']}\nFix: {error['fix']}"
    if verdict and not placement.errors:
        yield verdict


def _told(finding: Finding) -> str:
    if not finding.check:
        return finding.message
    return f'{finding.message}\nTo accept it: waive = ["{finding.check}"] in [validate]'


def _notes(build: Build, found: list[Finding], measured: bool) -> Iterator[str]:
    planned, model = build.planned, build.model
    if model.measurement.task and model.measurement.measured_on and not measured:
        if "objects" in model.measurement.observed:
            best = model.measurement.observed["best_score"]
            why = f"the source finds no object in the samples (its best score is {best:.2g})"
        else:
            why = "the source gives nothing to measure on these samples"
        yield f"accuracy not measured: {why}.\nFix: check [preprocess], and give typical samples as files in [validate]"
    if "max_cpu_ops" in planned.limits.stated or any(each.check == "npu-share" for each in found):
        return
    if model.placement.refusals:
        causes = advice.causes(model.placement.refusals)
        yield f"{model.placement.cpu_ops} of its operators would run on the CPU\n{causes}"
    if advice.uncompiled(planned, model):
        yield f'with the compiler "{planned.choices["compile"].name}", none of it runs on the NPU'
