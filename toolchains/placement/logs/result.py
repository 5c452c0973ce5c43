"""What a log says of one run. None always means that the log does not say."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Use = Literal["yes", "partly", "no", "unknown"]


@dataclass(frozen=True)
class Finding:
    line: int
    text: str


@dataclass(frozen=True)
class Refusal:
    op: str | None
    version: int | None
    reason: str
    fix: str
    line: int
    times: int  # lines, not nodes: one node may print several, and some delegates drop repeats


@dataclass(frozen=True)
class Tensor:
    name: str | None
    shape: tuple[int, ...] | None
    dtype: str | None
    scale: float | None
    zero_point: int | None
    bytes: int | None


@dataclass(frozen=True)
class Run:
    first_line: int
    last_line: int
    tool: str
    model: str | None
    runtime: str | None
    accelerator: str | None
    npu_used: Use
    npu_proved: bool  # otherwise `npu_used` is only the likeliest reading
    summary: str
    failed: bool
    on_accelerator: bool  # the figures are about a delegate other than the CPU's
    extent: str | None  # how much that took: all, some or none
    delegated_nodes: int | None
    total_nodes: int | None
    partitions: int | None  # the delegate's own, without the CPU's
    latency_ms: float | None
    cpu_ops: dict[str, int] | None  # nodes by operator, from the profiling table
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    refusals: tuple[Refusal, ...]
    proved: tuple[Finding, ...]
    likely: tuple[str, ...]
    fixes: tuple[str, ...]
