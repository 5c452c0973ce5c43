"""Reads a text file that a person wrote, whichever system saved it."""

from __future__ import annotations

import codecs
from pathlib import Path


class NotText(Exception):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


def read(path: Path, most_mb: int) -> str:
    """UTF-8, or UTF-16 with its mark as PowerShell writes it, with any line ends. Raises NotText."""
    try:
        with path.open("rb") as file:
            raw = file.read(most_mb * 1_000_000 + 1)
        if len(raw) > most_mb * 1_000_000:
            raise NotText(
                f"this is over {most_mb} MB, the most for its kind.\nFix: check that it is the file you meant"
            )
        text = raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise NotText(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NotText("this is not UTF-8 text.\nFix: save the file as UTF-8", line) from None
    if "\0" in text:
        raise NotText("this is not UTF-8 text: it holds zero bytes.\nFix: save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")
