"""Loads the rules for logs, from `knowledge/` and each vendor's `logs/`. The fields here are the keys of those files.

A recognised line leaves *tags* on its run, and its pattern's named groups as *values*. `when` and `unless` test the
tags once the run is read. A sentence names values in braces, and is left out if the log did not give one of them.

Entries apply in the order of their `rank`, and then of their files' names. An entry that states no rank has that of the
last one of its kind in its file, or 50. In a pattern, <NAME> matches any word that a file lists in `words.NAME`.
A plug-in's file is checked by itself, so it must define each list that its own patterns use.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

import tomli

from toolchains.errors import brief
from toolchains.formats.tflite.schema import OPERATORS
from toolchains.vendor import data_folders, toml_files

T = TypeVar("T")
Use = Literal["yes", "partly", "no", "unknown"]
HARDWARE = ("on-npu", "probably-npu", "unnamed", "on-gpu", "on-cpu")
"""XNNPACK takes what an accelerator leaves, so a run is judged by the delegate whose hardware comes first here."""
_USUAL_RANK = 50
_SHORTHANDS = {
    "int": r"\d{1,15}",
    "num": r"\d{1,15}(?:\.\d{1,20})?(?:[eE][+-]?\d\d?)?",
    "op": f"(?:{'|'.join(sorted(OPERATORS, key=len, reverse=True))})",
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
    delegate: str = ""  # a delegate's id; the pattern may capture a delegate's name as `delegate` instead
    kind: str = ""  # refusal, tensor, row, batch; or how much a delegate took: all, some, none
    reason: str = ""  # the reason for a refusal whose line gives none
    since: str = ""  # the runtime versions that have this wording
    until: str = ""
    step: int | None = None  # its place in a run: if the run has got further, the line begins the next one
    reaches: int | None = None  # how far it takes the run, if not to `step`
    once: bool = False  # a second one begins the next run
    guest: bool = False  # may appear in another tool's run
    weak: bool = False  # other programs print it too, so alone it is not a run
    opens: str = ""  # the name of a block that it begins, whose lines inherit its values
    within: str = ""  # the block outside which it is not looked for


@dataclass(frozen=True, eq=False, kw_only=True)
class Reason(Note):
    """It is matched against "OP vN: reason". A refusal takes the first fix that applies."""

    match: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Verdict(Note):
    """The first verdict that holds is the answer."""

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
    hardware: str  # one of HARDWARE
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
    faults: tuple[str, ...] = ()
    """It says which files were left out, and why."""

    def reasons_for(self, refusal: str, tags: Collection[str]) -> Iterator[Reason]:
        return (rule for rule in self.reasons if rule.holds(tags) and re.search(rule.match, refusal))

    def delegate(self, name: str) -> Delegate:
        known = (one for one in self.delegates if name == one.id or re.search(one.names, name.split("/")[-1], re.I))
        return next(known, None) or self.delegate("external")


def _cue(pattern: str) -> str:
    """Finds a text that every match holds. Looking for it first makes an unrelated line many times cheaper."""
    if wrapped := re.fullmatch(r"\^?\(\?P<reason>((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)", pattern):
        pattern = wrapped[1]
    pattern = re.sub(r"\(\?P<\w+>(\w+)\)(?![?*{])", r"\1", pattern).replace(r"\.\.\.", _DOTS)
    outside, groups = _NOT_LITERAL.sub("#", pattern), 1
    while groups:
        outside, groups = re.subn(r"\([^()]*\)", "#", outside)
    if "|" in outside:
        raise ValueError(f"list the alternatives of {pattern} apart")
    return max(re.split(r".[?*]|[#^$.+]", outside), key=len).replace(_DOTS, "...")


def _pattern(text: str, rule: Line, shorthands: Mapping[str, str]) -> Pattern:
    expanded = re.sub(r"(?<!\?P)<(\w+)>", lambda found: shorthands[found[1]], text)
    return Pattern(_cue(text), re.compile(expanded), rule)


def _entries(files: Sequence[Mapping[str, Any]], kind: Callable[..., T], table: str, *inherited: str) -> list[T]:
    """Gives the entries of that table, by rank. An entry takes `source` and the `inherited` keys from its file."""
    ranked = []
    for file in files:
        rank, defaults = _USUAL_RANK, {key: file[key] for key in ("source", *inherited) if key in file}
        for entry in file.get(table, ()):
            fields = defaults | entry
            rank = int(fields.pop("rank", rank))
            ranked.append((rank, kind(**fields)))
    return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]


def _joined(files: Sequence[Mapping[str, Any]]) -> Knowledge:
    words: dict[str, list[str]] = {}
    for name, more in (pair for file in files for pair in file.get("words", {}).items()):
        words.setdefault(name, []).extend(map(re.escape, more))
    shorthands = {name: f"(?:{'|'.join(each) or '(?!)'})" for name, each in words.items()} | _SHORTHANDS
    lines = _entries(files, Line, "line", "tool")
    return Knowledge(
        about=tuple(file["about"] for file in files if "about" in file),
        patterns=tuple(_pattern(text, rule, shorthands) for rule in lines for text in rule.match),
        notes=tuple(_entries(files, Note, "note")),
        reasons=tuple(_entries(files, Reason, "reason")),
        verdicts=tuple(_entries(files, Verdict, "verdict")),
        boards=tuple(_entries(files, Board, "board")),
        delegates=tuple(_entries(files, Delegate, "delegate")),
    )


@cache
def knowledge() -> Knowledge:
    """A plug-in's file that has a mistake is left out, so that the logs of other vendors are still explained."""
    files, faults = [], []
    paths = sorted((path for each in data_folders("logs") for path in toml_files(each).values()), key=lambda p: p.name)
    for path in paths:
        try:
            file = tomli.loads(path.read_text("utf-8-sig"))
            if not path.is_relative_to(Path(__file__).parents[2]):  # Tests check ours.
                _check(file)
            files.append(file)
        except (OSError, ValueError, TypeError, KeyError, AttributeError, re.error) as error:
            faults.append(f"{path} is left out: {brief(error)}.\nFix: correct or reinstall its plug-in")
    return replace(_joined(files), faults=tuple(faults))


def _check(file: Mapping[str, Any]) -> None:
    """Raises whatever using that file would."""
    alone = _joined([file])
    if any(isinstance(each.rule.match, str) for each in alone.patterns):
        raise ValueError("the match of a [[line]] must be a list")
    for pattern in (*(each.match for each in alone.reasons), *(each.names for each in alone.delegates)):
        re.compile(pattern)
    if wrong := [each.hardware for each in alone.delegates if each.hardware not in HARDWARE]:
        raise ValueError(f'hardware cannot be "{wrong[0]}"')
