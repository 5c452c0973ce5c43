"""Plain text that is safe to print."""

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
    """Every line but the first."""
    return text.replace("\n", "\n  ")


def wrapped(text: str, lead: str = "") -> str:
    """Never inside a word or a `command`, so that they can be copied. A zero character is a space that never breaks."""
    wrapper = textwrap.TextWrapper(_WIDTH, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(re.sub(r"`[^`]*`", lambda found: found[0].replace(" ", "\0"), text)).replace("\0", " ")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Never wrapped or cut, so that paths can be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
