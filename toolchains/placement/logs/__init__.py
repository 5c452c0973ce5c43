"""Reads what a board printed: where the model ran, what went wrong, and what to change."""

from __future__ import annotations

from collections.abc import Iterable

from toolchains.placement.logs.explain import explain
from toolchains.placement.logs.result import Finding, Refusal, Run, Tensor
from toolchains.placement.logs.scan import scan

__all__ = ["Finding", "Refusal", "Run", "Tensor", "diagnose"]


def diagnose(lines: Iterable[str], target: str | None = None) -> tuple[Run, ...]:
    """One result for each run in the log, and none for an unrelated text.

    An item of `lines` may be several whole lines, as `text.blocks_of` gives them, which is faster.
    """
    return tuple(explain(evidence, target) for evidence in scan(lines))
