"""A variant's accuracy, as one cell of the table."""

from collections.abc import Mapping
from typing import Any

from buildsys.engine.findings import of_accuracy
from buildsys.engine.verdict import NOT_MEASURED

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
