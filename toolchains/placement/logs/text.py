"""From a console's bytes to the messages that the tools wrote."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator

_END = 2000  # characters kept at each end of a line, which bounds the work of every pattern
_ESCAPE = re.compile(r"(?:\x1b|\^\[|\\x1b|\\033|#033)\[[0-9;?]{0,30}[A-Za-z]")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"", "\ufeff\u200b")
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


def lines_of(stream: io.BufferedReader) -> Iterator[str]:
    """In constant memory. Serial consoles add NUL bytes, and adb ends lines with CR CR LF."""
    wide = stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    text = io.TextIOWrapper(stream, "utf-16" if wide else "utf-8", "replace", newline="")
    line, previous = "", ""
    try:
        while piece := text.readline(1 << 16):
            line += piece.replace("\0", "")
            if len(line) > 2 * _END:
                line = f"{line[:_END]} {line[-_END:]}"
            if line.endswith(("\r", "\n")):
                if not (previous == "\r" and line in ("\r\n", "\n")):
                    yield line
                line, previous = "", line[-1]
        if line:
            yield line
    finally:
        text.detach()  # the stream is the caller's to close


def message_of(line: str) -> tuple[str, str | None]:
    """The line without colours, prefixes or padding; and the process that wrote it, if logcat names it."""
    plain = _ESCAPE.sub("", line[: 2 * _END + 1])
    plain = " ".join((plain if plain.isascii() else plain.translate(_TYPOGRAPHY)).split())
    prefix = _PREFIX.match(plain)
    assert prefix
    return plain[prefix.end() :], prefix["pid"]
