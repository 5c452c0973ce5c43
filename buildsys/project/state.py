"""What a project remembers between runs, in `.modelmake/`."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from cache.digest import digest_bytes
from cache.ledger import Ledger

FOLDER = ".modelmake"
BOARD_FAILURES = "failed on a board, format 1"
"""The kind of the ledger's rows that record a failure on a board. Their keys are a target and a digest."""


def lock_file(root: Path, what: str) -> Path:
    """The file through which runs in this project take turns at something."""
    return root / FOLDER / "locks" / digest_bytes(what.encode(errors="surrogateescape"))


@cache
def open_ledger(root: Path) -> Ledger:
    ignore = root / FOLDER / ".gitignore"
    with suppress(OSError):
        if not ignore.exists():
            ignore.parent.mkdir(exist_ok=True)
            ignore.write_text("*\n")
    return Ledger(root / FOLDER / "state.db")
