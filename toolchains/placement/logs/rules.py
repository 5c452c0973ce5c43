"""Loads `knowledge/*.toml`. The fields here are the keys of those files.

A recognised line leaves *tags* on its run, and its pattern's named groups as *values*. `when` and `unless` test the
tags once the run is read. A sentence names values in braces, and is left out if the log did not give one of them.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import tomli

from toolchains.formats.tflite.schema import OPERATORS
from toolchains.placement.logs.result import Use

_SHORTHANDS = {
    "<int>": r"\d{1,15}",
    "<num>": r"\d{1,15}(?:\.\d{1,20})?(?:[eE][+-]?\d\d?)?",
    "<op>": f"(?:{'|'.join(sorted(OPERATORS, key=len, reverse=True))})",
}
_DOTS = "\0\0\0"
"""Stands for three real dots while a pattern's own are taken out."""
_NOT_LITERAL = re.compile(r"\\.|\[(?:\\.|[^]\\])*]|<\w+>|\{[\d,]+}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Note:
    source: str
    when: Sequence[str] = ()
    unless: Sequence[str] = ()
    proved: str = ""
    likely: str = ""
    fix: str = ""

    def holds(self, tags: Collection[str]) -> bool:
        return all(tag in tags for tag in self.when) and not any(tag in tags for tag in self.unless)


@dataclass(frozen=True, eq=False, kw_only=True)
class Line(Note):
    match: Sequence[str]
    tool: str
    tags: Sequence[str] = ()
    delegate: str = ""  # or a group of that name, with any of a delegate's names
    kind: str = ""  # refusal, tensor, row, batch; or how much a delegate took: all, some, none
    reason: str = ""  # of a refusal whose line gives none
    since: str = ""  # the runtime versions that have this wording
    until: str = ""
    step: int | None = None  # its place in a run: if the run has got further, the line begins the next one
    reaches: int | None = None  # how far it takes the run, if not to `step`
    once: bool = False  # a second one begins the next run
    guest: bool = False  # may appear in another tool's run
    weak: bool = False  # other programs print it too, so alone it is not a run
    opens: str = ""  # a block, whose lines inherit this one's values
    within: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Reason(Note):
    """Matched against "OP vN: reason". A refusal takes the first fix that applies."""

    match: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Verdict(Note):
    """The first that holds is the answer."""

    npu: Use
    certain: bool = False
    summary: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Board(Note):
    target: str


@dataclass(frozen=True, kw_only=True)
class Delegate:
    source: str
    id: str
    title: str
    names: str
    hardware: str  # on-npu, probably-npu, unnamed, on-gpu or on-cpu
    loaded_as: str = ""  # the general name that the tool's verdict gives it


@dataclass(frozen=True)
class Pattern:
    cue: str
    regex: re.Pattern[str]
    rule: Line


@dataclass(frozen=True)
class Knowledge:
    about: tuple[str, ...]
    patterns: tuple[Pattern, ...]
    notes: tuple[Note, ...]
    reasons: tuple[Reason, ...]
    verdicts: tuple[Verdict, ...]
    boards: tuple[Board, ...]
    delegates: tuple[Delegate, ...]

    def delegate(self, name: str) -> Delegate:
        known = (one for one in self.delegates if name == one.id or re.search(one.names, name.split("/")[-1], re.I))
        return next(known, None) or self.delegate("external")


def _cue(pattern: str) -> str:
    """Text that every match holds. Looking for it first makes an unrelated line many times cheaper."""
    if wrapped := re.fullmatch(r"\^?\(\?P<reason>((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)", pattern):
        pattern = wrapped[1]
    pattern = re.sub(r"\(\?P<\w+>(\w+)\)(?![?*{])", r"\1", pattern).replace(r"\.\.\.", _DOTS)
    outside, groups = _NOT_LITERAL.sub("#", pattern), 1
    while groups:
        outside, groups = re.subn(r"\([^()]*\)", "#", outside)
    assert "|" not in outside, f"list the alternatives of {pattern} apart"
    return max(re.split(r".[?*]|[#^$.+]", outside), key=len).replace(_DOTS, "...")


def _pattern(text: str, rule: Line) -> Pattern:
    expanded = re.sub(r"(?<!\?P)<\w+>", lambda found: _SHORTHANDS[found[0]], text)
    return Pattern(_cue(text), re.compile(expanded), rule)


@cache
def knowledge() -> Knowledge:
    paths = sorted(Path(__file__).with_name("knowledge").glob("*.toml"))
    files = [tomli.loads(path.read_text("utf-8")) for path in paths]

    def entries(table: str, *inherited: str) -> list[dict[str, Any]]:
        return [
            {key: file[key] for key in ("source", *inherited) if key in file} | entry
            for file in files
            for entry in file.get(table, ())
        ]

    lines = [Line(**entry) for entry in entries("line", "tool")]
    return Knowledge(
        about=tuple(file["about"] for file in files if "about" in file),
        patterns=tuple(_pattern(text, rule) for rule in lines for text in rule.match),
        notes=tuple(Note(**entry) for entry in entries("note")),
        reasons=tuple(Reason(**entry) for entry in entries("reason")),
        verdicts=tuple(Verdict(**entry) for entry in entries("verdict")),
        boards=tuple(Board(**entry) for entry in entries("board")),
        delegates=tuple(Delegate(**entry) for entry in entries("delegate")),
    )
