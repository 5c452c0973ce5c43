"""From a console's bytes to the messages that the tools wrote."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from toolchains import text

_END = 2000  # characters kept at each end of a line, which bounds the work of every pattern
_ESCAPE = re.compile(r"(?:\x1b|\^\[|\\x1b|\\033|#033)\[[0-9;?]{0,30}[A-Za-z]")
_LINE_END = re.compile(r"\r\r?\n|\r")
_TYPOGRAPHY = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\ufeff": "", "\u200b": ""}
_TYPOGRAPHIC = re.compile(f"[{''.join(_TYPOGRAPHY)}]")
PROCESS_CUE = " tflite"
"""Every line that names its process has this."""
_PREFIXES = (
    r"[>|] ?",
    r"(?:\d{4}-)?\d\d-\d\d[ T]\d\d:[\d:.,+Z-]+ ",
    r"(?P<pid>\d+) \d+ [VDIWEF] tflite ?: ?",
    r"\d+ \d+ [VDIWEF] [^:]{1,40}: ?",
    r"[VDIWEF]/[^:]{1,40}: ?",
    r"\[ ?\d+[:./-][\d :.,TZ+/-]+\] ?",
    r"[A-Z][a-z]{2} \d\d? \d\d:[\d:.]+ ",
    r"(?:[\w.-]{1,64} )?[a-z][\w.-]{0,64}\[\d+\]: ",
    r"(?:INFO|WARN|WARNING|ERROR|VERBOSE): ?",
)
_PREFIX = re.compile(f"(?:{'|'.join(_PREFIXES)}){{0,12}}")


def blocks_of(chunks: Iterable[bytes]) -> Iterator[str]:
    """Whole lines, many at a time. Serial consoles add NUL bytes, and adb ends lines with CR CR LF."""
    rest = ""
    for piece in text.stream(chunks):
        pending = rest + piece.replace("\0", "")
        ended = pending.rstrip("\r")  # the next piece may start with the LF that belongs to these
        block, newline, rest = (_LINE_END.sub("\n", ended) if "\r" in ended else ended).rpartition("\n")
        rest = _shortened(rest) + pending[len(ended) :][:2]
        if newline:
            yield block
    if rest:
        yield rest.rstrip("\r")


def _shortened(line: str) -> str:
    return f"{line[:_END]} {line[-_END:]}" if len(line) > 2 * _END else line


def plain(lines: str) -> str:
    """Without colours, typographic quotes or padding, and as one line."""
    bare = _ESCAPE.sub("", lines) if "[" in lines else lines
    return " ".join((bare if bare.isascii() else _TYPOGRAPHIC.sub(lambda found: _TYPOGRAPHY[found[0]], bare)).split())


def message_of(line: str) -> tuple[str, str | None]:
    """The line without colours, prefixes or padding; and the process that wrote it, if logcat names it."""
    message = plain(_shortened(line))
    prefix = _PREFIX.match(message)
    assert prefix
    return message[prefix.end() :], prefix["pid"]
