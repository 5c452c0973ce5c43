"""What a project remembers between runs, in `.modelmake/`. Losing it costs only time."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from cache.ledger import Ledger

FOLDER = ".modelmake"


@cache
def open_ledger(root: Path) -> Ledger:
    ignore = root / FOLDER / ".gitignore"
    with suppress(OSError):
        if not ignore.exists():
            ignore.parent.mkdir(exist_ok=True)
            ignore.write_text("*\n")
    return Ledger(root / FOLDER / "state.db")
