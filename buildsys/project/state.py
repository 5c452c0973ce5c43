"""What a project remembers between runs, in `.modelmake/`."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from cache.ledger import Ledger

FOLDER = ".modelmake"
BOARD_FAILURES = "failed on a board, format 1"
"""A kind of row in the ledger, by target and digest."""


@cache
def open_ledger(root: Path) -> Ledger:
    ignore = root / FOLDER / ".gitignore"
    with suppress(OSError):
        if not ignore.exists():
            ignore.parent.mkdir(exist_ok=True)
            ignore.write_text("*\n")
    return Ledger(root / FOLDER / "state.db")
