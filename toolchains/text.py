"""Decodes UTF-8, or the UTF-16 with a byte-order mark that PowerShell writes. The encoding is never guessed."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import webencodings

_UNMARKED = "utf-8"
PASTING_FAULTS = (
    (r"^(<<<<<<<|=======|>>>>>>>)", "finish the merge: keep one side, and remove the conflict markers"),
    (r"^```", "remove the Markdown fence"),
    (r"[“”‘’]", "use straight quotes"),  # noqa: RUF001
    (r"[\u00a0\u200b\u3000\ufeff]", "the line holds a non-breaking or invisible space; type it again"),
)
"""Each pattern finds what a merge, a word processor or a web page did to a line, and comes with the cure."""


class NotText(Exception):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


def decode(raw: bytes) -> tuple[str, str]:
    """Returns the text without its byte-order mark, and the name of its encoding. Raises UnicodeDecodeError."""
    text, encoding = webencodings.decode(raw, _UNMARKED, "strict")
    return text, encoding.codec_info.name


def stream(chunks: Iterable[bytes]) -> Iterator[str]:
    """Decodes a log. A wrong byte is replaced, so that it does not hide the rest."""
    yield from webencodings.iter_decode(chunks, _UNMARKED, "replace")[0]


def read(path: Path, most_mb: int) -> str:
    """Reads a file that a person wrote, whatever its line ends are. Raises NotText."""
    try:
        with path.open("rb") as file:
            raw = file.read(most_mb * 1_000_000 + 1)
        if len(raw) > most_mb * 1_000_000:
            raise NotText(
                f"this is over {most_mb} MB, the most for its kind.\nFix: check that it is the file you meant"
            )
        text, _ = decode(raw)
    except OSError as error:
        raise NotText(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NotText("this is not UTF-8 text.\nFix: save the file as UTF-8", line) from None
    if "\0" in text:
        raise NotText("this is not UTF-8 text: it holds zero bytes.\nFix: save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")
