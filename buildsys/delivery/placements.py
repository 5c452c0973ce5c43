"""Where a board's log says that the operators ran, and how that differs from what the build said."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from buildsys.project.variants import PlannedVariant
from buildsys.text import counted
from toolchains.placement.logs import Run

Placement = Mapping[str, Any]
_COUNTS = ("accelerator_ops", "cpu_ops", "partitions", "mac_share")
_CLAIMS = {"predicted": "the build predicted", "compiler": "the compiler reported"}


def _refusals(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Of one run, since each prints the same. A log has lines and not nodes, so these may be too few."""
    found = next((run.refusals for run in runs if run.refusals), ())
    return [
        {"op": each.op or "an operator", "reason": each.reason or "the log gives no reason", "fix": each.fix}
        for each in found
        for _ in range(min(each.times, 1000))
    ]


def unknown(runs: Sequence[Run]) -> dict[str, Any]:
    return {"evidence": "device", **dict.fromkeys(_COUNTS), "refusals": _refusals(runs)}


def _on_cpu(run: Run, predicted: int | None) -> int | None:
    if run.delegated_nodes is not None and run.total_nodes is not None:
        return run.total_nodes - run.delegated_nodes
    if run.cpu_ops is not None and not any("delegate" in name.lower() for name in run.cpu_ops):
        return sum(run.cpu_ops.values())
    if run.extent == "all":
        return 0
    # One row of XNNPACK's may be many nodes, and one node may be refused for several reasons.
    fewest = max(sum((run.cpu_ops or {}).values()), len({each.op for each in run.refusals}), run.extent == "some")
    return max(int(fewest), predicted or 0) if fewest else None


def read(
    planned: PlannedVariant, built: Placement, runs: Sequence[Run]
) -> tuple[dict[str, Any], tuple[str, ...], tuple[str, ...]]:
    """For a model that has run: the placement, the contradictions, and warnings."""
    confirmed = {**built, "evidence": "device", "loads": True}
    total = None if built["cpu_ops"] is None else built["cpu_ops"] + (built["accelerator_ops"] or 0)
    run = next((run for run in runs if run.on_accelerator and (run.extent or run.refusals or run.cpu_ops)), None)
    profile = planned.target.profile
    if not run and built["evidence"] == "compiler":  # the file itself decides, and what it compiled runs nowhere else
        return confirmed, (), ()
    if not (run or profile.delegate or profile.launch.flags or planned.target.accelerator.get("name")):
        return confirmed, (), ()

    idle = run.extent == "none" if run else any(each.npu_used == "no" and each.npu_proved for each in runs[:1])
    on_cpu = (run.total_nodes if run and total is None else total) if idle else run and _on_cpu(run, built["cpu_ops"])
    if on_cpu is None and not idle:
        return unknown(runs) | {"loads": True}, (), ("the log does not say where the operators ran",)
    elsewhere = (run.delegated_nodes if run else None) if total is None or on_cpu is None else max(0, total - on_cpu)
    same = on_cpu == built["cpu_ops"]
    found = confirmed | {
        "accelerator_ops": 0 if idle else elsewhere,
        "cpu_ops": on_cpu,
        "partitions": 0 if idle or not run else run.partitions,
        "refusals": list(built["refusals"]) if same and built["refusals"] else _refusals(runs),
        "mac_share": built["mac_share"] if same else 0.0 if idle else None if on_cpu else 1.0,
    }
    return found, tuple(_contradictions(built, found, _refusals(runs))), ()


def _contradictions(built: Placement, found: Placement, refusals: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if not (claim := _CLAIMS.get(built["evidence"])):
        return
    if found["accelerator_ops"] == 0 and built["accelerator_ops"]:
        yield f"nothing ran on the accelerator, where {claim} {counted(built['accelerator_ops'], 'operator')}"
        return
    if None not in (found["cpu_ops"], built["cpu_ops"]) and found["cpu_ops"] != built["cpu_ops"]:
        yield f"{counted(found['cpu_ops'], 'operator')} ran on the CPU, where {claim} {built['cpu_ops']}"
    if None not in (found["partitions"], built["partitions"]) and found["partitions"] != built["partitions"]:
        yield f"the accelerator had {counted(found['partitions'], 'partition')}, where {claim} {built['partitions']}"
    if new := sorted({each["op"] for each in refusals} - {each["op"] for each in built["refusals"]} - {"an operator"}):
        yield f"the delegate refused {', '.join(new)}, where {claim} no such refusal"
