"""Markdown in which users' text stays text."""

import re
from collections.abc import Sequence

from buildsys.console.text import printable

_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
"""An underscore within a word is plain."""


def inert(text: str) -> str:
    """Users' names must not become Markdown, HTML or a mention."""
    return _SPECIAL.sub(lambda found: f"&#{ord(found[0])};", printable(text).replace("\n", " "))


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row holds the headings."""
    return "\n".join(f"| {' | '.join(map(inert, row))} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))
