"""The table that closes a run."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from buildsys.console.text import counted, indented, table
from buildsys.engine.events import ActionEvent
from buildsys.project.variants import PlannedVariant

Manifest = Mapping[str, Any]
_UNKNOWN = "not measured"
_EQUAL_DB = 150


def summary(results: Mapping[PlannedVariant, Manifest], events: Iterable[ActionEvent], seconds: float) -> str:
    rows = [("variant", "result", "size", "accuracy", "on NPU", "file")]
    warned: dict[str, list[str]] = {}
    for planned, manifest in results.items():
        result = "passed" if manifest["passed"] else "FAILED" if manifest["failures"] else "not validated"
        file = f"{planned.folder}/{manifest['artifact'] or ''}"
        rows.append((planned.name, result, _size(manifest["size"]), _accuracy(manifest), _share(manifest), file))
        for warning in manifest["warnings"]:
            warned.setdefault(warning, []).append(planned.name)

    lines = [table(rows)] if results else []
    for warning, names in warned.items():
        subject = ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"
        lines.append(indented(f"warning: {subject}: {warning}"))
    outcomes = Counter(event.outcome for event in events)
    failed = f", {outcomes['failed']} failed" if outcomes["failed"] else ""
    lines.append(f"{counted(outcomes['ran'], 'action')} ran, {outcomes['cached']} cached{failed}, in {seconds:.1f} s")
    return "\n".join(lines)


def _size(size: int | None) -> str:
    if size is None:
        return "-"
    return f"{size} B" if size < 1000 else f"{size / 1e3:.1f} kB" if size < 1e6 else f"{size / 1e6:.2f} MB"


def _accuracy(manifest: Manifest) -> str:
    metrics = {name: value for name, value in manifest["metrics"].items() if isinstance(value, int | float)}
    parts = []
    if "top1_accuracy" in metrics:
        source = f" (source {metrics['source_top1_accuracy']:.1%})" if "source_top1_accuracy" in metrics else ""
        parts.append(f"{metrics['top1_accuracy']:.1%} top-1{source}")
    elif "top1_agreement" in metrics:
        parts.append(f"{metrics['top1_agreement']:.1%} agreement")
    if metrics.get("sqnr_db", 0) >= _EQUAL_DB:
        parts.append("same outputs as the source")
    elif "sqnr_db" in metrics:
        parts.append(f"SQNR {metrics['sqnr_db']:.1f} dB")
    if not parts and manifest["measured_on"]:
        parts = [f"{name} {value:g}" for name, value in metrics.items() if not name.endswith(("_bytes", "_cycles"))][:2]
    return ", ".join(parts) or _UNKNOWN


def _share(manifest: Manifest) -> str:
    on_npu, on_cpu = manifest["placement"]["accelerator_ops"], manifest["placement"]["cpu_ops"]
    if on_npu is None or on_cpu is None:
        return _UNKNOWN
    # Rounded down, so that 100% means all of them.
    return f"{100 * on_npu // max(1, on_npu + on_cpu)}% ({on_npu}/{on_npu + on_cpu} ops)"
