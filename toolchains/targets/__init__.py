"""A target is data: a board and its runtime. The built-in ones are in `profiles/`."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from toolchains.errors import Mistake
from toolchains.options import Precisions, RuntimeVersion, Table
from toolchains.targets.accelerator import Accelerator

PROFILES = Path(__file__).with_name("profiles")


class Bsp(Table):
    """What one release of a board's software changes."""

    runtime: RuntimeVersion | None = Field(None, description="The version of the runtime that it ships.")
    converter: dict[str, Any] = {}
    compiler: dict[str, Any] = {}


class Target(Table):
    extends: str | None = Field(None, description="The name of the target that this one changes.")
    description: str = ""
    source: str = Field("", description="Where these facts come from.")
    tried: Literal["real", "stand-in"] | None = Field(None, description="What its tools have been run against.")
    refused: str | None = Field(None, description="Why it must not be built, and what to do. It needs no other key.")
    precisions: Precisions
    converter: dict[str, Any] = Field(description="The default driver, and defaults for its options.")
    compiler: dict[str, Any] = Field(description="The default driver, and defaults for its options.")
    delegate: str | None = Field(None, description="The library with which the runtime loads the result.")
    compiled_op: str | None = Field(None, description="The custom operator by which a compiled file is known.")
    runtime: RuntimeVersion | None = Field(None, description="The version of the board's runtime, if not its BSP's.")
    accelerator: Accelerator | None = Field(None, description="The delegate, and the rules that predict what it takes.")
    bsp: str | None = Field(None, description="The BSP to build for, unless a recipe names another.")
    bsps: dict[str, Bsp] = {}

    def runtime_with(self, bsp: str | None = None) -> str | None:
        """With a BSP that a recipe names, or else as the target stands."""
        chosen = bsp or self.bsp
        shipped = self.bsps[self.release(chosen)].runtime if chosen else None
        return (shipped or self.runtime) if bsp else (self.runtime or shipped)

    def release(self, bsp: str) -> str:
        """The key in `bsps` of a version as vendors write it: "6.6.3", "6.6.3_1.0.0" or "lf-6.6.3-1.0.0"."""
        numbers = re.findall(r"\d+(?:\.\d+)+", bsp)
        for name in (bsp, "_".join(numbers), *numbers[:1]):
            if name in self.bsps:
                return name
        if not self.bsps:
            raise Mistake("has no BSP versions.\nFix: remove bsp")
        raise Mistake(
            f'does not know the BSP "{bsp}".\nFix: use one of {", ".join(self.bsps)}, '
            "or remove bsp to build with the newest tools"
        )


def profile_files(*folders: Path) -> dict[str, Path]:
    """By target name. Those of a later folder take the place of an earlier one's."""
    files = (path for folder in folders if folder.is_dir() for path in sorted(folder.iterdir()))
    return {path.stem: path for path in files if path.suffix.lower() == ".toml" and path.name[0] != "."}
