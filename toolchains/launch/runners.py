"""Loads `targets/runners/*.toml`. The fields here are the keys of those files, whose long texts are Jinja templates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import tomli

from toolchains.targets import Target
from toolchains.targets.launch import RUNNERS, Launch


@dataclass(frozen=True)
class Runner:
    source: str = ""
    suffix: str = ""
    by_suffix: bool = False
    """It is the one for such files, unless the target names another."""
    converts: bool = False
    """It takes and gives real values, whatever the model's own types are."""
    program: str = ""
    """The vendor's, which runs a model and prints timings."""
    places: Sequence[str] = ()
    """Where that may be, besides PATH. They are shell patterns."""
    arguments: str = ""
    """Its arguments as shell text, one on each line. It may leave the outputs in output*.bin."""
    model_first: bool = False
    """The user's own arguments go after those, and not before."""
    needs_inputs: bool = False
    """It cannot make up inputs of its own."""
    keeps_state: str = ""
    """A pattern for the operators with which its repeated runs give other outputs than the first."""
    version_flag: str = ""
    version_line: str = ""
    """A pattern whose group is the version of the board's runtime."""
    python: str = ""
    """Defines load(), which returns a function from the inputs' buffers to the outputs'."""
    python_needs: str = ""
    python_is_timed: bool = True
    nnstreamer: str = ""
    """The properties of its tensor_filter, as shell text."""
    readme: str = ""
    update: str = "update the board's runtime"
    """What to do if that is too old."""


@cache
def _runners() -> dict[str, Runner]:
    return {path.stem: Runner(**tomli.loads(path.read_text("utf-8"))) for path in sorted(RUNNERS.glob("*.toml"))}


def route(target: Target, suffix: str) -> tuple[Runner, Launch]:
    """A recipe may deliver another kind of file than its target does. The runner is empty if none takes it."""
    launch = target.launch
    if launch.runner and _runners()[launch.runner].suffix == suffix:
        return _runners()[launch.runner], launch
    usual = next((each for each in _runners().values() if each.by_suffix and each.suffix == suffix), Runner())
    return usual, Launch() if launch.runner or not usual.suffix else launch
