"""Reads what `ncc-tflite` prints. Unlike `modelmake diagnose`, it keeps each node apart."""

from __future__ import annotations

import re

_BLOCK = re.compile(r"(?:\bOP\[(\d+)\]: (\w+)|\bNIR\[\d+\]: .*<(\d+)>\{(\w+)\}).*((?:\n\W*[├└] .*)*)")
_REASON = re.compile(r"[├└] (.*\S)")
# These only move data, and so refuse nearly everything.
_NO_NEWS = re.compile(r"(?:EDMA|EDPA|GPU)[\d_.]*: unsupported operation", re.I)


def version(printed: str) -> str | None:
    found = re.search(r"Version:? *(\d+(?:\.\d+)+)", printed, re.I) or re.search(r"\b(\d+\.\d+\.\d+)\b", printed)
    return found[1] if found else None


def readable_versions(printed: str) -> dict[str, list[int]]:
    """From --show-builtin-ops, by operator."""
    rows = re.findall(r"^\s*([A-Z][A-Z\d_]+) +(\d+(?:, ?\d+)*)\s*$", printed, re.M)
    return {op: sorted(map(int, versions.split(","))) for op, versions in rows}


def refused(printed: str) -> dict[tuple[int, str], str]:
    """The reasons, by the node's index and operator. One node may become several layers."""
    reasons: dict[tuple[int, str], list[str]] = {}
    for block in _BLOCK.finditer(printed):
        node = int(block[1] or block[3]), block[2] or block[4]
        reasons.setdefault(node, []).extend(each.rstrip(".") for each in _REASON.findall(block[5]))
    return {
        node: "; ".join(dict.fromkeys(each for each in lines if not _NO_NEWS.match(each))) or "no reason is given"
        for node, lines in reasons.items()
    }


def steps(printed: str) -> list[str]:
    """From --show-exec-plan, the unit that runs each step, such as MDLA_5_3."""
    return re.findall(r"^\W*Target: (\w+)", printed, re.M)


def bridge(printed: str) -> tuple[str, str] | None:
    """The two sides of a conversion that --disallow-bridge forbade."""
    found = re.search(r"Bridging is disallowed but gap is detected between (\w+) and (\w+)", printed)
    return (found[1], found[2]) if found else None


def import_failed(printed: str) -> bool:
    return bool(re.search(r"Fail to (?:process the given model|create tflite context)|unresolved custom op", printed))


def gave_up(printed: str) -> bool:
    return "ERROR: Fail to " in printed
