"""Plain text that is safe to print."""

import re
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str, encoding: str | None = None) -> str:
    """Names and logs may hold escape codes, or characters that the terminal lacks."""
    visible = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
    return visible.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def indented(text: str) -> str:
    """Every line but the first."""
    return text.replace("\n", "\n  ")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Never wrapped or cut, so that paths can be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
