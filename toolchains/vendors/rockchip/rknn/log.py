"""Reads what rknn-toolkit2 prints."""

from __future__ import annotations

import re
from typing import NamedTuple

from toolchains.shapes import multiplications

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TIME = re.compile(r"^(. RKNN: )\[[\d:.]+\] ")
_NOISE = re.compile(r"\s*$|. *$|.*(>>>>>>|<<<<<<<<|\d+%\|.*\||= WARN\(\d+\) =|Traceback \()|E rknn-toolkit2 version")
_ROW = re.compile(r"D RKNN: \d+ +(\S+) +([A-Z]\w+) +(NPU|CPU|GPU) +(.*)")
_ERROR = re.compile(r"^E (\w+): (.+)", re.MULTILINE)
_EXCEPTION = re.compile(r"^\w+(?:Error|Exception): .+", re.MULTILINE)
_HARMLESS = ("Unkown op target",)  # printed, in this spelling, for sound models that end in a Reshape


class Layer(NamedTuple):
    op: str
    dtype: str
    device: str
    name: str
    macs: int = 0


def tidy(printed: str) -> str:
    """Without colours, times, progress bars and the compiler's list of passes. The other functions take this."""
    lines = (_TIME.sub(r"\1", line).rstrip() for line in _COLOUR.sub("", printed).splitlines())
    return "\n".join(line for line in lines if not _NOISE.match(line))


def layers(log: str) -> list[Layer]:
    """The rows of the last table of layers, in the order in which they run."""
    _, title, rest = log.rpartition("Network Layer Information Table")
    rows = map(_ROW.match, rest.partition("Information Table")[0].splitlines() if title else ())
    return [Layer(row[1], row[2], row[3], _name(row[4]), _macs(row[1], row[4])) for row in rows if row]


def _macs(op: str, columns: str) -> int:
    given, made = (
        [list(map(int, shape.split(","))) for shape in re.findall(r"\(([\d,]*\d)\)", column)]
        for column in [*columns.split(), "", ""][:2]
    )
    return multiplications(op, given[0], given[1], made[0]) if len(given) > 1 and made else 0


def _name(columns: str) -> str:
    return columns.partition(":")[2].strip()


def compiler_errors(log: str) -> list[str]:
    """The compiler may print these and still write a file."""
    found = (text for origin, text in _ERROR.findall(log) if origin == "RKNN" and not text.startswith(_HARMLESS))
    return list(dict.fromkeys(found))


def cause(log: str) -> str | None:
    """Why it stopped, in its own words."""
    own = [f"{origin}: {text}" for origin, text in _ERROR.findall(log) if origin != "RKNN"]
    said = [each for each in own if ": it returned " not in each]
    return next(iter([*said, *_EXCEPTION.findall(log), *compiler_errors(log), *own]), None)


def failed_rule(log: str) -> str | None:
    found = re.search(r"disable_rules=\['(\w+)'\]", log)
    return found[1] if found else None
