"""A manifest's values as people read them."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from buildsys.manifest.document import Manifest
from buildsys.text import counted, show_size
from buildsys.verdict.findings import of_accuracy
from buildsys.verdict.judge import NOT_MEASURED

_RATES = ("top1_", "top5_", "neighbour_", "detection_agreement", "pixel_agreement", "foreground_agreement", "mac_share")


def _is_rate(name: str) -> bool:
    return name.removeprefix("source_").startswith(_RATES)


def _is_size(name: str) -> bool:
    return name == "size" or name.endswith("_bytes")


def metric(name: str, value: float) -> str:
    if _is_rate(name) and abs(value) <= 1:
        return f"{value:z.1%}"
    if _is_size(name):
        return show_size(int(value)) if abs(value) < 2**63 else str(value)
    if name.endswith("_db"):
        return f"{value:z.1f} dB"
    if name.endswith("_ms"):
        return f"{value:.3g} ms" if value < 100 else f"{value:,.0f} ms"
    if value % 1 == 0 or abs(value) >= 1e3:
        return f"{value:,.0f}"
    return f"{value:.4f}" if 0.1 <= abs(value) < 1 else f"{value:.4g}"


def _in_full(name: str, value: float) -> str:
    if _is_rate(name) and abs(value) <= 1:
        return f"{100 * value:.7g}%"
    if _is_size(name):
        return f"{value:,.0f} B"
    return f"{value:.7g}" + {"_db": " dB", "_ms": " ms"}.get(name[-3:], "")


def limit(name: str, bound: float) -> str:
    """Not rounded, since 0.99999 is not 1."""
    both = metric(name, bound), _in_full(name, bound)
    rounded, whole = (float(re.split("[ %]", each)[0].replace(",", "")) for each in both)
    return both[0] if rounded == whole or _is_size(name) else both[1]


def against(name: str, value: float, bounds: Iterable[float]) -> str:
    """With more digits where it would look equal to a limit, and is not."""
    shown = metric(name, value)
    return _in_full(name, value) if any(each != value and metric(name, each) == shown for each in bounds) else shown


def step(name: str, change: float) -> str:
    if _is_rate(name) and abs(change) <= 1:
        return f"{100 * change:+.1f} points"
    return f"{change:+.1f} dB" if name.endswith("_db") else f"{change:+.2g}"


def interval(manifest: Manifest, name: str) -> tuple[float, float] | None:
    found = intervals(manifest).get(name)
    return (found["low"], found["high"]) if found and found["low"] is not None else None


def span(manifest: Manifest, name: str) -> str:
    ends = interval(manifest, name)
    return (
        " to ".join(metric(name, end) for end in ends).replace("% to", " to").replace(" dB to", " to") if ends else ""
    )


def accuracies(manifest: Manifest) -> dict[str, float]:
    """The metrics that tell of accuracy, the chief one first."""
    counts = ("samples", "labelled_samples")
    found = {name: each for name, each in numbers(manifest).items() if of_accuracy(name) and name not in counts}
    if not found.get("nonfinite_values"):
        found.pop("nonfinite_values", None)
    return dict(sorted(found.items(), key=lambda each: each[0] != manifest["headline"]))


def is_estimated(manifest: Manifest) -> bool:
    """Whether its latency is a compiler's figure."""
    return not manifest["device"] and "npu_time_ms" in manifest["metrics"]


def latency(manifest: Manifest) -> str | None:
    if (value := numbers(manifest).get("latency_ms")) is None:
        return None
    return metric("latency_ms", value) + (
        " on the board" if manifest["device"] else " estimated" * is_estimated(manifest)
    )


def setting(value: Any) -> str:
    """Much as a recipe has it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)


def short(digest: str | None) -> str:
    return (digest or "none")[:8]


def files(found: Mapping[str, Any]) -> str:
    samples = f", {counted(found['samples'], 'sample')}" if found["samples"] else ""
    return f"{counted(found['count'], 'file')}{samples} ({short(found['digest'])})"


def source(built_from: Mapping[str, Any]) -> str:
    found, own = built_from["source"], built_from["files"].get("source")
    digest = found["digest"] or (own and own["digest"])
    revision = f" at {short(found['revision'])}" if found["revision"] else ""
    return f"{found['name']}{revision}" + f" ({short(digest)})" * bool(digest)


def tensor(found: Mapping[str, Any]) -> str:
    scale = f", scale {found['scale']:.6g}, zero point {found['zero_point']}" if found["scale"] else ""
    return f"{found['dtype']} {found['shape']}{scale}" + (f", axes {found['axes']}" if found["axes"] else "")


def tools(manifest: Manifest) -> list[str]:
    found = {
        f"{package} {version}"
        for name, tool in manifest["tools"].items()
        for package, version in (tool["versions"] or {name: f"({short(tool['identity'])})"}).items()
    }
    return sorted(found)


_EQUAL_DB = 150
_BEYOND_FLOATS = 1e308
# By task: against the labels, then against the source. Each is a metric, what to call it, and its format.
_SHOWN = {
    "classification": (("top1_accuracy", "top-1", ".1%"), ("top1_agreement", "agreement", ".1%")),
    "detection": (("map", "mAP", ".3f"), ("detection_agreement", "of objects agree", ".1%")),
    "pose": (("oks", "OKS", ".3f"), ("oks_agreement", "OKS to the source", ".3f")),
    "segmentation": (("miou", "mIoU", ".3f"), ("pixel_agreement", "of pixels agree", ".1%")),
    "embedding": (("neighbour_accuracy", "nearest neighbour", ".1%"), ("embedding_cosine", "cosine", ".4f")),
}


def numbers(manifest: Mapping[str, Any]) -> dict[str, float]:
    every = manifest["metrics"].items()
    return {name: value for name, value in every if isinstance(value, int | float) and abs(value) < _BEYOND_FLOATS}


def intervals(manifest: Mapping[str, Any]) -> Mapping[str, Any]:
    """A wrapped validator has no task, and what it calls intervals may be anything."""
    return dict(manifest["metrics"].get("intervals", {})) if manifest["task"] else {}


def _with_interval(manifest: Mapping[str, Any], name: str, called: str, form: str, brief: bool) -> str:
    metrics = numbers(manifest)
    text = f"{metrics[name]:{form}} {called}"
    if brief:
        return text
    if (source := metrics.get(f"source_{name}")) is not None:
        text += f" (source {source:{form}})"
    if not (interval := intervals(manifest).get(name)):
        return text
    span = "" if interval["low"] is None else f"{interval['low']:{form}} to {interval['high']:{form}}, "
    return f"{text} [{span.replace('% to', ' to')}n={interval['samples']}]"


def cell(manifest: Mapping[str, Any], brief: bool = False) -> str:
    """`brief` leaves the one figure that says most."""
    metrics = numbers(manifest)
    task, headline = manifest["task"], manifest["headline"]
    # A wrapped validator has no task, and may report top-1.
    shown = [each for each in _SHOWN.get(task or "classification", ()) if each[0] in metrics]
    parts = [_with_interval(manifest, *each, brief) for each in shown[:1]]
    if task == "custom" and headline in metrics:
        parts.append(_with_interval(manifest, headline, headline, ".4g", brief))
    if metrics.get("sqnr_db", 0) >= _EQUAL_DB:
        parts.append("same outputs as the source")
    elif "sqnr_db" in metrics:
        parts.append(f"SQNR {metrics['sqnr_db']:.1f} dB")
    if not parts and headline in metrics:
        parts = [f"{name} {metrics[name]:g}" for name in filter(of_accuracy, metrics)][:2]
    if not parts:
        return NOT_MEASURED
    if task and headline not in metrics and not shown:
        parts.insert(0, f"{task} {NOT_MEASURED}")
    if brief:
        del parts[1:]
    elif manifest["measured_in"]:
        parts[-1] += f" in {manifest['measured_in']}"
    return ", ".join(parts) + (" *" if manifest["measured_on"] == "quantized" else "")
