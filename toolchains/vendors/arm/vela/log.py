"""Reads what Vela prints: why it left operators on the CPU, and its estimates."""

from __future__ import annotations

import csv
import re

# Each finds the name of an operator's output, and the reason.
_REFUSALS = (
    re.compile(r"^Warning \([^)]*\) operator: ?\S+,? ofm: ?'(.*)'\s*\n\s*Reason: ?(.*(?:\n[ \t]+\S.*)*)", re.M),
    re.compile(r"^Warning: .*? '(.*)'.* Placing on CPU instead\n - (.*(?:\n {3}.*)*)", re.M),
    re.compile(r"^Info: \S+ '(.*)' is (a CPU only op)", re.M),
)
_FIXES = (
    (
        r"permutation|_perm\b",
        "reorder the axes in fewer steps in the source, or outside the model; Vela 5 takes more orders",
    ),
    (r"float|quantization param", "use an operator that has an integer form, or move this one out of the model"),
    (r"dynamic|defined shape", "set shapes in [export]"),
    (r"batch", "use a batch of 1: set shapes in [export]"),
    (r"stride|kernel|filter|dilat", "use a smaller stride or kernel in the source model"),
)
_MEMORIES = ("sram", "dram", "on_chip_flash", "off_chip_flash")


def reasons(log: str) -> dict[str, str]:
    """By the name of the refused operator's output."""
    return {name: " ".join(reason.split()) for pattern in _REFUSALS for name, reason in pattern.findall(log)}


def fix_for(reason: str) -> str:
    general = "replace the operator in the source model, or move it to your pre- or post-processing"
    return next((fix for pattern, fix in _FIXES if re.search(pattern, reason, re.I)), general)


def _row(summary: str) -> dict[str, str]:
    names, values, *_ = csv.reader(summary.splitlines())
    if len(names) > len(values):  # 3.5 names a column that it no longer writes
        names.remove("total_npu_weights")
    return dict(zip(names, values, strict=True))


def estimates(summary: str) -> dict[str, float]:
    """From the summary CSV. Cycles and time cover the NPU's work only."""
    row = _row(summary)
    return {
        "npu_cycles": round(float(row["cycles_total"])),
        "npu_time_ms": float(row["inference_time"]) * 1000,
        "npu_macs": round(float(row["nn_macs"])),
        **{f"{name}_bytes": round(float(row[f"{name}_memory_used"]) * 1024) for name in _MEMORIES},
    }


def accelerator(summary: str) -> str:
    return _row(summary)["accelerator_configuration"].lower().replace("_", "-")
