"""A target is data: a board and its runtime. The built-in ones are in `profiles/`."""

import re
from pathlib import Path
from typing import Any

from pydantic import Field

from toolchains.errors import Mistake
from toolchains.options import Precisions, Table

PROFILES = Path(__file__).with_name("profiles")


class Bsp(Table):
    """What one release of a board's software changes."""

    runtime: str | None = Field(None, description="The version of the runtime that it ships.")
    converter: dict[str, Any] = {}
    compiler: dict[str, Any] = {}


class Target(Table):
    extends: str | None = Field(None, description="The name of the target that this one changes.")
    description: str = ""
    source: str = Field("", description="Where these facts come from.")
    precisions: Precisions
    converter: dict[str, Any] = Field(description="The default driver, and defaults for its options.")
    compiler: dict[str, Any] = Field(description="The default driver, and defaults for its options.")
    delegate: str | None = Field(None, description="The library with which the runtime loads the result.")
    bsp: str | None = Field(None, description="The BSP to build for, unless a recipe names another.")
    bsps: dict[str, Bsp] = {}

    def release(self, bsp: str) -> str:
        """The key in `bsps` of a version as vendors write it: "6.6.3", "6.6.3_1.0.0" or "lf-6.6.3-1.0.0"."""
        for name in (bsp, *re.findall(r"\d+(?:\.\d+)+", bsp)[:1]):
            if name in self.bsps:
                return name
        if not self.bsps:
            raise Mistake("has no BSP versions.\nFix: remove bsp")
        raise Mistake(
            f'does not know the BSP "{bsp}".\nFix: use one of {", ".join(self.bsps)}, '
            "or remove bsp to build with the newest tools"
        )


def profile_files(project: Path) -> dict[str, Path]:
    """By target name. A project's own take the place of built-in ones of the same name."""
    folders = (PROFILES, project / "targets")
    files = (path for folder in folders if folder.is_dir() for path in sorted(folder.iterdir()))
    return {path.stem: path for path in files if path.suffix.lower() == ".toml" and path.name[0] != "."}
