"""What a project remembers between runs, in `.modelmake/`. Losing it costs only time."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from buildsys.engine.job import Done
from buildsys.project import lockfile
from buildsys.project.plan import Plan
from buildsys.project.settings import in_ci
from cache.entry import DamagedEntry, Entry, NewerEntry, from_json
from cache.ledger import Ledger

FOLDER = ".modelmake"
_DAY = 24 * 3600


@cache
def open_ledger(root: Path) -> Ledger:
    ignore = root / FOLDER / ".gitignore"
    with suppress(OSError):
        if not ignore.exists():
            ignore.parent.mkdir(exist_ok=True)
            ignore.write_text("*\n")
    return Ledger(root / FOLDER / "state.db")


class Records:
    """For each task, the actions of its last run that got to the end."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def entries(self, task: str) -> dict[str, Entry] | None:
        """By action name. None if there is no record."""
        stored = self._ledger.get("entries", task)
        try:
            return None if stored is None else {name: from_json(entry) for name, entry in stored.items()}
        except (DamagedEntry, NewerEntry):
            return None

    def facts(self, task: str) -> dict[str, Any]:
        """By action name. They list every sample, so they are apart, and read only to explain a change."""
        return dict(self._ledger.get("facts", task) or {})

    def save(self, task: str, actions: Iterable[Done]) -> None:
        by_name = {done.action.name: done for done in actions}
        self._ledger.put("facts", {task: {name: done.facts.to_json() for name, done in by_name.items()}})
        self._ledger.put("entries", {task: {name: done.entry.to_json() for name, done in by_name.items()}})

    def forget(self, tasks: Iterable[str]) -> None:
        tasks = list(tasks)
        self._ledger.remove("entries", tasks)
        self._ledger.remove("facts", tasks)


class Pushes:
    """When each key was last offered to one remote, so that a run with nothing to do need not ask it."""

    def __init__(self, ledger: Ledger, remote: str) -> None:
        self._ledger = ledger
        self._kind = f"pushed to {remote}"
        self._times = ledger.items(self._kind)

    def due(self, entries: Iterable[Entry]) -> list[Entry]:
        return [each for each in entries if each.shareable and time.time() - self._times.get(each.key, 0) > _DAY]

    def note(self, keys: Iterable[str]) -> None:
        now = dict.fromkeys(keys, time.time())
        self._times |= now
        self._ledger.put(self._kind, now)


def write_lock(root: Path, entries: lockfile.Lock, replace: bool) -> None:
    lockfile.update(root, root / FOLDER / "locks" / "lockfile", entries, replace)


def lock_what_is_new(plan: Plan, say: Callable[[str], None], warn: Callable[[str], None]) -> None:
    if not (new := ", ".join(name for pins in plan.newly_locked.values() for name in pins)):
        return
    if not in_ci():
        write_lock(plan.root, plan.newly_locked, replace=False)
        say(f"added {new} to {lockfile.FILE}; commit it")
    elif "sdk" in plan.newly_locked:
        warn(
            f"{lockfile.FILE} lacks {new}, so a machine without that SDK cannot use these results.\n"
            "Fix: run `modelmake lock` where it is installed, and commit the file"
        )
    else:
        warn(
            f"{lockfile.FILE} lacks {new}, so the next build may get another.\n"
            "Fix: run `modelmake lock`, and commit the file"
        )
