"""Plain text, Markdown and units, in forms that are safe to print whatever the user's names hold."""

import re
import textwrap
from collections.abc import Sequence

_WIDTH = 100
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str, encoding: str | None = None) -> str:
    """Names and logs may hold escape codes, or characters that the terminal lacks."""
    visible = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
    return visible.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def indented(text: str) -> str:
    """Indents every line but the first."""
    return text.replace("\n", "\n  ")


def wrapped(text: str, lead: str = "") -> str:
    """A line never breaks inside a word or a `command`, so that they can be copied. Nor does it break at a zero
    character."""
    wrapper = textwrap.TextWrapper(_WIDTH, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(re.sub(r"`[^`]*`", lambda found: found[0].replace(" ", "\0"), text)).replace("\0", " ")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """A table is never wrapped or cut, so that paths can be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
"""An underscore within a word needs no escape."""


def inert(text: str) -> str:
    """Users' names must not become Markdown, HTML or a mention."""
    return _SPECIAL.sub(lambda found: f"&#{ord(found[0])};", printable(text).replace("\n", " "))


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row holds the headings."""
    return "\n".join(f"| {' | '.join(map(inert, row))} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


_PREFIXES = "kmgt"
_SECONDS = {"s": 1, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?)b?|b)|0", text.strip().lower())
    if not found:
        raise ValueError(f'cannot be "{text}": expected a size with its unit, such as 500 MB or 2.5 GB')
    power = _PREFIXES.index(found[2]) + 1 if found[2] else 0
    return int(float(found[1] or 0) * (1024 if found[3] else 1000) ** power)


def parse_age(text: str) -> float:
    """Gives seconds. There is no unit "m", which might be minutes or months."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(s|seconds?|h|hours?|d|days?|w|weeks?)|0", text.strip().lower())
    if not found:
        raise ValueError(f'cannot be "{text}": expected an age with its unit, such as 12h, 30d or 2w')
    return float(found[1]) * _SECONDS[found[2][0]] if found[1] else 0


def show_size(size: int) -> str:
    if size < 1e6:
        return f"{size} B" if size < 1e3 else f"{size / 1e3:.1f} kB"
    return f"{size / 1e6:.2f} MB" if size < 1e9 else f"{size / 1e9:.2f} GB"
