"""Where we are: in which project's folder, and whether in CI."""

import os
from pathlib import Path


def find_root() -> Path:
    """The nearest folder with a `dodo.py`, from this one up; or else this one."""
    here = Path.cwd()
    if (here / "recipes").is_dir():
        return here
    return next((folder for folder in (here, *here.parents) if (folder / "dodo.py").is_file()), here)


def in_ci() -> bool:
    return os.environ.get("CI", "").lower() not in ("", "0", "false")
