"""README.md and docs/, as a Markdown reader sees them."""

import re
from functools import cache
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.project import ROOT

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def file(self):
        """The path that a comment on its first line gives it, or nothing."""
        named = re.match(r"# (\S+\.(?:toml|lock|py|txt))\b", self.text)
        return named[1] if named else ""


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def inline(page, *kinds):
    return [child for token in tokens(page) for child in token.children or () if child.type in kinds]


def blocks(language=None):
    return [
        Block(page, token.map[0] + 1, token.info, token.content)
        for page in PAGES
        for token in tokens(page)
        if token.type in ("fence", "code_block") and language in (None, token.info)
    ]


def file(path):
    (text,) = (block.text for block in blocks() if block.file == path)
    return text
