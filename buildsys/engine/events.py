"""What a run tells the outside, and `build/last-run.json`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import IntEnum
from pathlib import Path
from typing import Protocol

from cache import atomic

LAST_RUN = "build/last-run.json"
_FORMAT = 1


class Status(IntEnum):
    """Exit statuses. A run's is the highest of its tasks'."""

    PASSED = 0
    MISSED_LIMIT = 1
    TOOL_FAILED = 2
    MISTAKE = 3


@dataclass(frozen=True)
class ActionEvent:
    task: str
    name: str
    outcome: str
    """ran, cached or failed."""
    reason: str
    seconds: float


@dataclass(frozen=True)
class Failure:
    status: Status
    message: str
    log: str | None = None
    """The path of the log."""


class Listener(Protocol):
    """Called from any thread."""

    def working(self, task: str, doing: str) -> None: ...

    def idle(self, task: str) -> None: ...

    def restored(self, task: str, reason: str) -> None:
        """The task was stale, but needed no tool."""

    def failed(self, task: str, failure: Failure) -> None: ...

    def warn(self, message: str) -> None: ...


def write_last_run(root: Path, events: Sequence[ActionEvent]) -> None:
    report = {"format": _FORMAT, "actions": list(map(asdict, events))}
    atomic.write(root / LAST_RUN, json.dumps(report, indent=2).encode() + b"\n")
