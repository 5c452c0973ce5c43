"""The table that closes a run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from buildsys.console import accuracy
from buildsys.console.text import counted, indented, table
from buildsys.engine.events import ActionEvent
from buildsys.engine.verdict import NOT_MEASURED
from buildsys.project.units import show_size
from buildsys.project.variants import PlannedVariant

Manifest = Mapping[str, Any]
HEADINGS = ("variant", "result", "size", "accuracy", "on NPU", "file")


def result(manifest: Manifest) -> str:
    if manifest["passed"]:
        return "built" if manifest["accuracy"] == NOT_MEASURED else "passed"
    return "FAILED" if manifest["failures"] else "not validated"


def row(planned: PlannedVariant, manifest: Manifest) -> tuple[str, ...]:
    size = "-" if manifest["size"] is None else show_size(manifest["size"])
    file = f"{planned.folder}/{manifest['artifact'] or ''}"
    return planned.name, result(manifest), size, accuracy.cell(manifest), share(manifest), file


def footnotes(results: Mapping[PlannedVariant, Manifest]) -> list[str]:
    marked = any(manifest["measured_on"] == "quantized" for manifest in results.values())
    return ["* measured on the quantized model that went into the compiler"] * marked


def warnings(results: Mapping[PlannedVariant, Manifest]) -> Iterator[str]:
    """Each once, however many variants have it."""
    warned: dict[str, list[str]] = {}
    for planned, manifest in results.items():
        for warning in manifest["warnings"]:
            warned.setdefault(warning, []).append(planned.name)
    for warning, names in warned.items():
        subject = ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"
        yield f"{subject}: {warning}"


def forced(events: Sequence[ActionEvent]) -> Iterator[str]:
    if compared := [event for event in events if event.differed is not None]:
        other = [event for event in compared if event.differed]
        yield f"forced: {len(other)} of {counted(len(compared), 'result')} differed from the stored ones"
        for event in other:
            yield f"  {event.task}  {event.name}: {', '.join(name.lstrip('_') for name in event.differed or ())}"


def totals(events: Sequence[ActionEvent], seconds: float) -> str:
    outcomes = Counter(event.outcome for event in events)
    rarer = "".join(f", {outcomes[name]} {name}" for name in ("fetched", "failed") if outcomes[name])
    return f"{counted(outcomes['ran'], 'action')} ran, {outcomes['cached']} cached{rarer}, in {seconds:.1f} s"


def summary(results: Mapping[PlannedVariant, Manifest], events: Sequence[ActionEvent], seconds: float) -> str:
    lines = [table([HEADINGS, *(row(*each) for each in results.items())])] if results else []
    lines += footnotes(results)
    lines += [indented(f"warning: {warning}") for warning in warnings(results)]
    return "\n".join([*lines, *forced(events), totals(events, seconds)])


def share(manifest: Manifest) -> str:
    on_npu, on_cpu = manifest["placement"]["accelerator_ops"], manifest["placement"]["cpu_ops"]
    if on_npu is None or on_cpu is None:
        return NOT_MEASURED
    # Rounded down, so that 100% means all of them.
    text = f"{100 * on_npu // max(1, on_npu + on_cpu)}% ({on_npu}/{on_npu + on_cpu} ops)"
    if manifest["placement"]["loads"] is False:
        return "does not load"
    return f"{text}, predicted" if on_npu and manifest["placement"]["evidence"] == "predicted" else text
