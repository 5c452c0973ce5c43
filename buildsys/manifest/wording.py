"""Puts a manifest's values into the words and figures that people read."""

import json
import re
from collections.abc import Iterable

from buildsys.manifest.document import NOT_MEASURED, BuiltFrom, FileSet, Manifest, Tensor
from buildsys.text import counted, show_size
from toolchains.metrics.table import TASKS, Headline, is_accuracy, unit_of

TOO_FEW = "too few samples to tell"
_EQUAL_DB = 150


def result(manifest: Manifest) -> str:
    if manifest.passed:
        return "built" if manifest.accuracy == NOT_MEASURED else "passed"
    return "FAILED" if manifest.failures else "not validated"


def npu_share(manifest: Manifest) -> str:
    placement = manifest.placement
    on_npu, on_cpu = placement.accelerator_ops, placement.cpu_ops
    if on_npu is None or on_cpu is None:
        return NOT_MEASURED
    if placement.loads is False:
        return "does not load"
    # The share is rounded down, so that 100% means all of them.
    text = f"{100 * on_npu // max(1, on_npu + on_cpu)}% ({on_npu}/{on_npu + on_cpu} ops)"
    return f"{text}, predicted" if on_npu and placement.evidence == "predicted" else text


def accuracy(manifest: Manifest, brief: bool = False) -> str:
    """A variant's accuracy as one cell of a table. `brief` leaves only the figure that says most."""
    metrics, task, headline = manifest.numbers, manifest.task, manifest.headline
    known = TASKS.get(task or "classification")  # A wrapped validator has no task, and may report top-1.
    shown = [each for each in (known.against_labels, known.against_source) if each.metric in metrics] if known else []
    parts = [_with_interval(manifest, each, brief) for each in shown[:1]]
    if task == "custom" and headline in metrics:
        parts.append(_with_interval(manifest, Headline(headline, headline, ".4g"), brief))
    if metrics.get("sqnr_db", 0) >= _EQUAL_DB:
        parts.append("same outputs as the source")
    elif "sqnr_db" in metrics:
        parts.append(f"SQNR {metrics['sqnr_db']:.1f} dB")
    if not parts and headline in metrics:
        parts = [f"{name} {metrics[name]:g}" for name in filter(is_accuracy, metrics)][:2]
    if not parts:
        return NOT_MEASURED
    if task and headline not in metrics and not shown:
        parts.insert(0, f"{task} {NOT_MEASURED}")
    if brief:
        del parts[1:]
    elif manifest.measured_in:
        parts[-1] += f" in {manifest.measured_in}"
    if manifest.samples_needed:
        parts.append(TOO_FEW)
    return ", ".join(parts) + (" *" if manifest.measured_on == "quantized" else "")


def _with_interval(manifest: Manifest, headline: Headline, brief: bool) -> str:
    metrics, (name, label, form) = manifest.numbers, headline
    text = f"{metrics[name]:{form}} {label}"
    if brief:
        return text
    if found := manifest.interval(name):
        ends = "" if found.low is None else f"{found.low:{form}} to {found.high:{form}}, "
        text += f" [{ends.replace('% to', ' to')}n={found.samples}]"
    source = metrics.get(f"source_{name}")
    return text if source is None else f"{text} (source {source:{form}})"


def metric(name: str, value: float) -> str:
    unit = unit_of(name)
    if unit == "share" and abs(value) <= 1:
        return f"{value:z.1%}"
    if unit == "bytes":
        return show_size(int(value)) if abs(value) < 2**63 else str(value)
    if unit == "db":
        return f"{value:z.1f} dB"
    if unit == "ms":
        return f"{value:.3g} ms" if value < 100 else f"{value:,.0f} ms"
    if value % 1 == 0 or abs(value) >= 1e3:
        return f"{value:,.0f}"
    return f"{value:.4f}" if 0.1 <= abs(value) < 1 else f"{value:.4g}"


def _in_full(name: str, value: float) -> str:
    unit = unit_of(name)
    if unit == "share" and abs(value) <= 1:
        return f"{100 * value:.7g}%"
    return f"{value:,.0f} B" if unit == "bytes" else f"{value:.7g}" + {"db": " dB", "ms": " ms"}.get(unit, "")


def limit(name: str, bound: float) -> str:
    """A limit is never rounded, since 0.99999 is not 1."""
    both = metric(name, bound), _in_full(name, bound)
    rounded, whole = (float(re.split("[ %]", each)[0].replace(",", "")) for each in both)
    return both[0] if rounded == whole or unit_of(name) == "bytes" else both[1]


def against(name: str, value: float, bounds: Iterable[float]) -> str:
    """The value gets more digits if it would otherwise look equal to a limit from which it differs."""
    shown = metric(name, value)
    return _in_full(name, value) if any(each != value and metric(name, each) == shown for each in bounds) else shown


def difference(name: str, change: float) -> str:
    if unit_of(name) == "share" and abs(change) <= 1:
        return f"{100 * change:+.1f} points"
    return f"{change:+.1f} dB" if unit_of(name) == "db" else f"{change:+.2g}"


def interval(manifest: Manifest, name: str) -> tuple[float, float] | None:
    found = manifest.interval(name)
    return (found.low, found.high) if found and found.low is not None and found.high is not None else None


def span(manifest: Manifest, name: str) -> str:
    text = " to ".join(metric(name, end) for end in interval(manifest, name) or ())
    return text.replace("% to", " to").replace(" dB to", " to")


def accuracies(manifest: Manifest) -> dict[str, float]:
    """The metrics that tell of accuracy, with the headline first."""
    found = {name: each for name, each in manifest.numbers.items() if is_accuracy(name) and unit_of(name) != "count"}
    if not found.get("nonfinite_values"):
        found.pop("nonfinite_values", None)
    return dict(sorted(found.items(), key=lambda each: each[0] != manifest.headline))


def is_estimated(manifest: Manifest) -> bool:
    """Whether its latency is a compiler's figure."""
    return not manifest.device and "npu_time_ms" in manifest.metrics


def latency(manifest: Manifest) -> str | None:
    if (value := manifest.numbers.get("latency_ms")) is None:
        return None
    return metric("latency_ms", value) + (" on the board" if manifest.device else " estimated" * is_estimated(manifest))


def memory(manifest: Manifest) -> str | None:
    """An NPU with SRAM of its own may keep most tensors there, and not in the arena."""
    arena, sram = (manifest.numbers.get(name) for name in ("arena_bytes", "sram_bytes"))
    if arena is None:
        return None
    return metric("arena_bytes", arena) + (f" + {metric('sram_bytes', sram)} SRAM" if sram and sram > arena else "")


def setting(value: object) -> str:
    """Writes the value much as a recipe would."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)


def short(digest: str | None) -> str:
    return (digest or "none")[:8]


def files(found: FileSet) -> str:
    samples = f", {counted(found.samples, 'sample')}" if found.samples else ""
    return f"{counted(found.count, 'file')}{samples} ({short(found.digest)})"


def source(built_from: BuiltFrom) -> str:
    found, own = built_from.source, built_from.files.get("source")
    digest = found.digest or (own.digest if own else None)
    revision = f" at {short(found.revision)}" if found.revision else ""
    return f"{found.name}{revision}" + f" ({short(digest)})" * bool(digest)


def tensor(found: Tensor) -> str:
    scale = f", scale {found.scale:.6g}, zero point {found.zero_point}" if found.scale else ""
    return f"{found.dtype} {found.shape}{scale}" + (f", axes {found.axes}" if found.axes else "")


def tools(manifest: Manifest) -> list[str]:
    found = {
        f"{package} {version}"
        for name, tool in manifest.tools.items()
        for package, version in (tool.versions or {name: f"({short(tool.identity)})"}).items()
    }
    return sorted(found)
