"""Where things are in a project: its folder, the names in `build/`, and the names of stages and tasks."""

import os
import re
from pathlib import Path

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
