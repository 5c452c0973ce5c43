"""The operators that a runtime, delegate or compiler turned down, each with its cure."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from toolchains.formats.tflite.kernels import first_runtime
from toolchains.formats.tflite.schema import OPERATORS
from toolchains.placement.logs.result import Refusal
from toolchains.placement.logs.rules import Reason, knowledge
from toolchains.placement.logs.scan import Hit


def _operators(values: Mapping[str, str]) -> Sequence[str | None]:
    if "code" in values:
        code = int(values["code"])
        return [OPERATORS[code] if code < len(OPERATORS) else f"operator {code}"]
    return re.split(r", ?", values["op"]) if "op" in values else [None]


def refused(hits: Sequence[Hit]) -> list[Refusal]:
    """Without fixes, which depend on the whole run."""
    merged: dict[tuple[str | None, int | None, str], Refusal] = {}
    for hit in hits:
        if hit.rule.kind == "refusal":
            version = int(hit.values["version"]) if "version" in hit.values else None
            reason = hit.values.get("reason", hit.rule.reason).rstrip(".")
            for op in _operators(hit.values):
                known = merged.get((op, version, reason), Refusal(op, version, reason, "", hit.line, 0))
                merged[op, version, reason] = replace(known, times=known.times + hit.times)
    # A block's heading, or a line with only a code, adds nothing to a fuller line about the same operator.
    detailed = {op for op, version, reason in merged if version or reason}
    return [one for one in merged.values() if one.version or one.reason or one.op not in detailed]


def label(refusal: Refusal) -> str:
    return (refusal.op or "an operator") + ("" if refusal.version is None else f" v{refusal.version}")


def sentences(found: Sequence[Refusal]) -> dict[str, int]:
    """One for each reason, with its first line."""
    groups: dict[str, list[Refusal]] = {}
    for refusal in found:
        groups.setdefault(refusal.reason, []).append(refusal)
    said = {}
    for reason, group in groups.items():
        ops = ", ".join(label(one) + (f" ({one.times} times)" if one.times > 1 else "") for one in group)
        said[f"Refused {ops}{': ' if reason else ''}{reason}."] = group[0].line
    return said


def reasons(refusal: Refusal, tags: Collection[str]) -> Iterator[Reason]:
    described = f"{label(refusal)}: {refusal.reason}"
    return (rule for rule in knowledge().reasons if rule.holds(tags) and re.search(rule.match, described))


def values_of(refusal: Refusal) -> dict[str, str]:
    oldest = first_runtime(refusal.op, refusal.version) if refusal.op and refusal.version else None
    return {"op": label(refusal)} | ({"first_runtime": oldest} if oldest else {})
