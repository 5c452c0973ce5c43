"""Adds to `modelmake.lock`."""

from collections.abc import Callable
from pathlib import Path

from buildsys.engine.state import FOLDER
from buildsys.project import lockfile
from buildsys.project.plan import Plan
from buildsys.project.root import in_ci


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
