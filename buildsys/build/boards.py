"""What a board made of a deliverable, and the manifest as that amends it. Limits are applied afresh, as on the host."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from buildsys.build import manifests
from buildsys.project.layout import BOARD_LOG, BOARD_MANIFEST, MANIFEST
from buildsys.project.plan import Plan
from buildsys.project.state import BOARD_FAILURES, open_ledger
from buildsys.project.variants import PlannedVariant
from buildsys.verdict import advice
from buildsys.verdict.findings import PLACEMENT, value_of
from buildsys.verdict.limits import limits_in

FORMAT = 1
_KIND = f"measured on a board, format {FORMAT}"
_AMENDED = ("passed", "failures", "warnings", "placement", "measured_on", "measured_in")

Manifest = Mapping[str, Any]


@dataclass(frozen=True)
class Measurement:
    """It is kept with the project, and never in a cache."""

    digest: str
    """Of the deliverable."""
    device: str
    log: str
    fault: str | None = None
    """Why the run failed, explained."""
    placement: Mapping[str, Any] = field(default_factory=dict)
    latency_ms: float | None = None
    errors: Mapping[str, float | None] | None = None
    """By output, if they were compared. None stands for one beyond measure."""
    tolerances: Mapping[str, float] = field(default_factory=dict)
    summary: str = ""
    runtime: str | None = None
    contradictions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def _bytes_on(planned: PlannedVariant, digest: str) -> str:
    return f"{planned.variant.target} {digest}"


def remember(plan: Plan, planned: PlannedVariant, measurement: Measurement, failed: bool) -> None:
    """A failure is also kept under the deliverable's digest, so that neither a clean nor a new name loses it."""
    ledger, key = open_ledger(plan.root), _bytes_on(planned, measurement.digest)
    ledger.put(_KIND, {planned.name: asdict(measurement)})
    if failed:
        ledger.put(BOARD_FAILURES, {key: asdict(measurement)})
    else:
        ledger.remove(BOARD_FAILURES, [key])


def forget(root: Path, variants: Iterable[PlannedVariant]) -> None:
    """Failures stay."""
    open_ledger(root).remove(_KIND, [planned.name for planned in variants])


def recall(plan: Plan, planned: PlannedVariant, built: Manifest) -> Measurement | None:
    if not built["passed"]:
        return None
    ledger = open_ledger(plan.root)
    stored = ledger.get(BOARD_FAILURES, _bytes_on(planned, built["digest"])) or ledger.get(_KIND, planned.name)
    return Measurement(**stored) if stored and stored["digest"] == built["digest"] else None


def adopt_failure(plan: Plan, planned: PlannedVariant) -> None:
    """Takes a failure that the ledger lacks from the variant's folder, before a build replaces the files there."""
    folder, ledger = plan.root / planned.folder, open_ledger(plan.root)
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        described = json.loads((folder / BOARD_MANIFEST).read_bytes())
        digest, device = described["digest"], described["device"]["name"]
        if not described["failures"] or ledger.get(BOARD_FAILURES, _bytes_on(planned, digest)):
            return
        if not (found := recall(plan, planned, as_built(described))):
            fault = "\n".join(described["failures"]).removeprefix(f"on {device}, ")
            found = Measurement(digest, device, f"{fault}\n", fault, described["placement"])
        remember(plan, planned, found, failed=True)


def _findings(built: Manifest, found: Measurement) -> Iterator[tuple[bool, str]]:
    """Each with whether it fails."""
    if found.fault:
        yield True, found.fault
        return
    for name, error in (found.errors or {}).items():
        if error is None or error > found.tolerances[name]:
            how = "has another size, or NaN"
            fix = "check that the board's runtime is the release that it was built for, and try another precision"
            if error is not None:
                how = f"is off by {error:.3g} of its spread, and the tolerance is {found.tolerances[name]:g}"
                fix += f". If the difference is harmless, set tolerance in [device.{found.device}]"
            yield True, f'the output "{name}" is not the host\'s: it {how}.\nFix: {fix}'
    for limit in (each for each in limits_in(built) if each.metric in (*PLACEMENT, "latency_ms")):
        if (value := value_of(limit.metric, {"latency_ms": found.latency_ms}, found.placement, None)) is None:
            if limit.name not in built["default_limits"]:
                yield False, f"{limit.name} was not checked, since the log does not give {limit.metric}"
        elif limit.missed_by(value):
            side = "below" if limit.name.startswith("min_") else "above"
            causes = advice.causes(found.placement["refusals"]) if limit.metric != "latency_ms" else ""
            fix = (
                causes
                or f"Fix: see {BOARD_LOG}, where `modelmake diagnose` tells what took the time; or change the limit"
            )
            yield True, f"{limit.metric} is {value:g}, {side} {limit.name} = {limit.bound:g}\n{fix}"


def amended(built: Manifest, found: Measurement) -> dict[str, Any]:
    findings = [*_findings(built, found), *((False, text) for text in (*found.contradictions, *found.warnings))]
    failures, warnings = (
        [f"on {found.device}, {text}" for fails, text in findings if fails is kind] for kind in (True, False)
    )
    if not failures and (causes := advice.causes(found.placement["refusals"])) and found.contradictions:
        warnings.append(f"on {found.device}, these ran on the CPU\n{causes}")
    latency = {} if found.latency_ms is None else {"latency_ms": found.latency_ms}
    compared = {} if found.errors is None else {"measured_on": "device", "measured_in": None}
    return {
        **built,
        "passed": not failures,
        "failures": failures,
        "warnings": [*built["warnings"], *warnings],
        "metrics": {**built["metrics"], **latency},
        "placement": {**built["placement"], **found.placement},
        **compared,
        "device": {
            "format": FORMAT,
            "name": found.device,
            "summary": found.summary,
            "runtime": found.runtime,
            "latency_ms": found.latency_ms,
            "output_errors": found.errors,
            "tolerances": found.tolerances,
            "contradictions": list(found.contradictions),
            "log": BOARD_LOG,
            "host": {key: built[key] for key in _AMENDED} | {"latency_ms": built["metrics"].get("latency_ms")},
        },
    }


def as_built(described: Manifest) -> Manifest:
    """Undoes `amended`."""
    if "device" not in described:
        return described
    host = dict(described["device"]["host"])
    metrics = {**described["metrics"], "latency_ms": host.pop("latency_ms")}
    if metrics["latency_ms"] is None:
        del metrics["latency_ms"]
    return {key: value for key, value in described.items() if key != "device"} | host | {"metrics": metrics}


def files(described: Manifest, found: Measurement) -> dict[str, bytes]:
    """For an amended manifest."""
    return {
        BOARD_LOG: found.log.encode(),
        BOARD_MANIFEST: manifests.encode(described),
        MANIFEST: manifests.encode(described),
    }


def for_a_build(planned: PlannedVariant, described: Manifest) -> dict[str, Any]:
    """With the way out of a board's failure, which no tool on the host can undo."""
    hint = f"This holds until the model changes, or passes `{shlex.join(['doit', planned.task('device')])}`."
    failures = described["failures"]
    return {**described, "failures": [*failures[:-1], *(f"{last}\n{hint}" for last in failures[-1:])]}
