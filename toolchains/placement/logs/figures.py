"""Reads the facts in a run's lines: nodes, time, tensors, refused operators and the runtime's version."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from toolchains.formats.tflite.schema import OPERATORS
from toolchains.placement.logs.rules import HARDWARE, Delegate, knowledge
from toolchains.placement.logs.scan import Hit


@dataclass(frozen=True)
class Tensor:
    name: str | None
    shape: tuple[int, ...] | None
    dtype: str | None
    scale: float | None
    zero_point: int | None
    bytes: int | None


@dataclass(frozen=True)
class Refusal:
    op: str | None
    version: int | None
    reason: str
    fix: str
    line: int
    times: int  # It counts lines, not nodes: one node may print several, and some delegates drop repeats.

    @property
    def label(self) -> str:
        return (self.op or "an operator") + ("" if self.version is None else f" v{self.version}")


@dataclass(frozen=True)
class Share:
    """What one delegate took."""

    extent: str | None  # all, some or none
    delegated: int | None
    total: int | None
    partitions: int | None


@dataclass(frozen=True)
class Profile:
    line: int
    cpu_ops: dict[str, int]
    cpu_percent: float
    delegate_rows: int


def first(hits: Sequence[Hit], name: str) -> str | None:
    return next((hit.values[name] for hit in hits if name in hit.values), None)


def _integer(hits: Sequence[Hit], name: str) -> int | None:
    return None if (value := first(hits, name)) is None else int(value)


def delegate_of(hit: Hit) -> Delegate | None:
    name = hit.rule.delegate or hit.values.get("delegate")
    return knowledge().delegate(name) if name else None


def main_delegate(hits: Sequence[Hit]) -> Delegate | None:
    named = [delegate for hit in hits if (delegate := delegate_of(hit))]
    general = {delegate.loaded_as for delegate in named}
    specific = (delegate for delegate in named if delegate.id not in general)
    return min(specific, key=lambda delegate: HARDWARE.index(delegate.hardware), default=None)


def lines_about(delegate: Delegate | None, hits: Sequence[Hit]) -> list[Hit]:
    names = (delegate.id, delegate.loaded_as) if delegate else ()
    return [hit for hit in hits if (named := delegate_of(hit)) and named.id in names]


def share(own: Sequence[Hit], table: Profile | None) -> Share:
    delegated, total, left = (_integer(own, name) for name in ("delegated", "total", "left"))
    extent = next((hit.rule.kind for hit in own if hit.rule.kind in ("all", "some", "none")), None)
    if extent == "none":
        delegated = 0
    if total is None and delegated is not None and left is not None:
        total = delegated + left
    if extent is None and delegated is not None:
        whole = delegated == total if total is not None else _integer(own, "pieces") == 1
        extent = "none" if not delegated else "all" if whole else "some"
    partitions = _integer(own, "partitions")
    if table and table.delegate_rows:
        extent = extent or ("some" if table.cpu_ops else "all")
        partitions = partitions or table.delegate_rows
    if partitions is None and extent:
        partitions = {"all": 1, "none": 0}.get(extent)
    return Share(extent, delegated, total, partitions)


def profile(hits: Sequence[Hit]) -> Profile | None:
    """The sections repeat each other, so only one is read. The slowest nodes alone would undercount."""
    rows = [hit for hit in hits if hit.rule.kind == "row" and hit.values.get("part") != "Initialization"]
    for section in ("Summary by node type", "Run Order"):
        cpu: Counter[str] = Counter()
        percent, delegated = 0.0, 0
        chosen = [row for row in rows if row.values["section"] == section]
        for row in chosen:
            nodes = row.times if section == "Run Order" else int(float(row.values["column"]))
            delegate = delegate_of(row)
            if delegate and delegate.hardware != "on-cpu":
                delegated += nodes
            else:
                cpu[row.values.get("op") or row.values["delegate"]] += nodes
                percent += float(row.values["percent"]) * row.times
        if chosen:
            return Profile(chosen[0].line, dict(cpu), percent, delegated)
    return None


def latency_ms(hits: Sequence[Hit]) -> float | None:
    if average := first(hits, "average_us"):
        return round(float(average) / 1000, 6)
    if average := first(hits, "average_ms"):
        return float(average)
    if (total := first(hits, "total_ms")) and (repeats := _integer(hits, "repeats")):
        return round(float(total) / repeats, 6)
    batches = [hit for hit in hits if hit.rule.kind == "batch"]
    if sum(hit.times for hit in batches) > 1:  # the first is the warm-up
        return round(float(batches[-1].values["batch_us"]) / 1000, 6)
    return None


def tensors(hits: Sequence[Hit], role: str) -> list[tuple[int, Tensor]]:
    """Gives the inputs or the outputs, each with the number of its first line."""
    groups: dict[str, list[Hit]] = {}
    for hit in hits:
        if hit.rule.kind == "tensor" and hit.values.get("role", "").lower() == role:
            groups.setdefault(hit.values.get("index", ""), []).append(hit)
    return [(group[0].line, _tensor(group)) for group in groups.values()]


def _tensor(hits: Sequence[Hit]) -> Tensor:
    shape, dtype, scale = (first(hits, name) for name in ("shape", "dtype", "scale"))
    return Tensor(
        name=first(hits, "name"),
        shape=tuple(map(int, shape.replace("x", " ").replace(",", " ").split())) if shape else None,
        dtype=dtype.lower() if dtype else None,
        scale=float(scale) if scale else None,
        zero_point=_integer(hits, "zero_point"),
        bytes=_integer(hits, "bytes"),
    )


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def runtime(hits: Sequence[Hit]) -> str | None:
    """Gives the version that the log states, or else the range of versions that have every wording in it."""
    if printed := first(hits, "runtime"):
        return printed
    since = max((hit.rule.since for hit in hits if hit.rule.since), key=_release, default=None)
    until = min((hit.rule.until for hit in hits if hit.rule.until), key=_release, default=None)
    if not since or not until:
        return f"{since} or later" if since else f"{until} or older" if until else None
    if _release(since) > _release(until):
        return f"two versions: {until} or older, and {since} or later"
    return since if since == until else f"{since} to {until}"


def _operators(values: Mapping[str, str]) -> Sequence[str | None]:
    if "code" in values:
        code = int(values["code"])
        return [OPERATORS[code] if code < len(OPERATORS) else f"operator {code}"]
    return re.split(r", ?", values["op"]) if "op" in values else [None]


def refused(hits: Sequence[Hit]) -> list[Refusal]:
    """Gives the refusals without their fixes, which depend on the whole run."""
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
