"""Lets as many tools run at once as there are cores, and no more than memory holds."""

import math
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from toolchains.envs import process

_USABLE = 0.9
_CGROUPS = Path("/sys/fs/cgroup")


def _groups() -> list[Path]:
    """Our control group, and those above it."""
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        return [_CGROUPS / each for each in (own, *own.parents)]
    return []


def cores() -> int:
    """The number of cores that we may use, which a container may limit."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _groups():
        with suppress(OSError, ValueError):
            quota, period = map(int, (group / "cpu.max").read_text().split())
            counts.append(math.ceil(quota / period))
    return min(counts)


def a_core_is_idle() -> bool:
    """Whether a core is idle at this moment. The thread that asks does not count."""
    with suppress(OSError, ValueError, IndexError):
        return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) <= (os.cpu_count() or 1)
    return True


def free_memory() -> float:
    """The free memory in bytes. Files that the system has only cached count as free."""
    amounts = [math.inf]
    with suppress(OSError, ValueError, AttributeError):
        amounts.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, KeyError):
        amounts.append(1024 * _table(Path("/proc/meminfo"))["MemAvailable:"])
    for group in _groups():
        with suppress(OSError, ValueError, KeyError):
            amounts.append(int((group / "memory.max").read_text()) - _table(group / "memory.stat")["anon"])
    with suppress(OSError, ValueError):
        amounts.append(int((_CGROUPS / "memory/memory.limit_in_bytes").read_text()))
    return min(amounts)


def _table(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}


class Capacity:
    """Tools start in the order in which they asked, so small ones never starve a large one."""

    def __init__(self, slots: float, memory: float) -> None:
        self.slots = slots
        self._memory = memory
        self._running: list[float] = []
        self._waiting: deque[object] = deque()
        self._change = threading.Condition()

    def spare_slots(self) -> float:
        with self._change:
            return self.slots - len(self._running) - len(self._waiting)

    def has_room(self, memory: float) -> bool:
        """A tool that would run alone always has room, since its memory is only an estimate."""
        with self._change:
            fits = len(self._running) < self.slots and sum(self._running) + memory <= self._memory
            return fits or not self._running

    @contextmanager
    def room_for(self, memory: float) -> Iterator[None]:
        with self._change:
            self._waiting.append(ticket := object())
            try:
                while self._waiting[0] is not ticket or not self.has_room(memory):
                    self._change.wait(0.1)
                    process.raise_if_stopping()
                self._running.append(memory)
            finally:
                self._waiting.remove(ticket)
                self._change.notify_all()
        try:
            yield
        finally:
            with self._change:
                self._running.remove(memory)
                self._change.notify_all()


@cache
def of_this_machine(memory: int | None) -> Capacity:
    """All the threads of a process share one. Whoever starts those threads sets `slots`."""
    return Capacity(math.inf, memory or _USABLE * free_memory())
