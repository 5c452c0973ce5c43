"""Where things are in a project: its folder, its own state in `.modelmake/`, the names in `build/`, and the tasks."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from cache.digest import digest_bytes
from cache.ledger import Ledger

BUILD = "build"
PACKAGES = f"{BUILD}/packages"
ARCHIVE_SUFFIX = ".tar.gz"
ARCHIVE_TIME = 315_532_800
"""The time of every file in an archive: 1980, since tar warns of a time of 0."""
MANIFEST = "manifest.json"
BOARD_MANIFEST, BOARD_LOG = "device.json", "device.log"
LAST_RUN, JUNIT, SUMMARY = OF_A_RUN = ("last-run.json", "junit.xml", "summary.md")
PAGE = "report.html"
REPORTS = (*OF_A_RUN, PAGE)
VARIANT = r".+-(?:fp|u?int)\d+(?:x8)?"
"""A pattern for a target and a precision, which name a variant's folder."""


def is_variant_folder(name: str) -> bool:
    return bool(re.fullmatch(VARIANT, name))


STAGE_TABLES = {"export": "export", "quantize": "converter", "compile": "compiler", "validate": "validate"}
"""The stages in order, each with the table that sets its driver."""
STAGES = tuple(STAGE_TABLES)


def task_name(stage: str, recipe: str, variant: str) -> str:
    return f"{stage}:{recipe if stage == 'export' else variant}"


def recipe_of(task: str) -> str:
    """Gives an empty name for a task that belongs to no one recipe."""
    return task.partition(":")[2].partition(":")[0]


def find_root() -> Path:
    """The nearest folder with a `dodo.py`, from this one up; or else this one."""
    here = Path.cwd()
    if (here / "recipes").is_dir():
        return here
    return next((folder for folder in (here, *here.parents) if (folder / "dodo.py").is_file()), here)


def in_ci() -> bool:
    return os.environ.get("CI", "").lower() not in ("", "0", "false")


FOLDER = ".modelmake"
BOARD_FAILURES = "failed on a board, format 1"
"""The kind of the ledger's rows that record a failure on a board. Their keys are a target and a digest."""


def lock_file(root: Path, what: str) -> Path:
    """The file through which runs in this project take turns at something."""
    return root / FOLDER / "locks" / digest_bytes(what.encode(errors="surrogateescape"))


@cache
def open_ledger(root: Path) -> Ledger:
    ignore = root / FOLDER / ".gitignore"
    with suppress(OSError):
        if not ignore.exists():
            ignore.parent.mkdir(exist_ok=True)
            ignore.write_text("*\n")
    return Ledger(root / FOLDER / "state.db")
