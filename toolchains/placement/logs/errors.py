"""Tells which lines report an error, so that those which no rule explains can be quoted."""

import re
from dataclasses import dataclass

_WORDS = (
    *("error", "fatal", "fail", "exception", "panic", "abort", "fault", "assertion", "denied", "killed", "timed out"),
    *("cannot", "can not", "can't", "could not", "couldn't", "unable to", "out of memory", "not found", "no such"),
    *("invalid", "mismatch", "illegal", "terminate called"),
)
_LEVELS = (" E/", " E ", " E:", " F/", " F ", " F:", "[E:", "<E>")
_ERROR = re.compile(
    rf"(?i:(?<![\w/.-])(?:{'|'.join(_WORDS)})(?:s|ed|ure|ures)?(?![\w/-]))"
    r"|[a-z](?:Error|Exception)\b|[A-Z]_(?:ERROR|ERR|FAIL)(?:_|\b)"
    r"|(?:^|[\d>\]] )[EF](?:/\S|: | \[| [\w.-]+ ?:)|\[E:|<E>"  # the level, as logcat and many runtimes write it
)
_NO_ERROR = re.compile(
    r"\b(?:0|no|without)[ _](?:errors?|failures?|failed)\b|\b(?:errors?|failures?|failed) ?[:=] ?0(?![\w.])", re.I
)
_CLOCK = re.compile(r"\d+:\d\d:[\d.]+")
_MOST = 10_000  # different lines, since a service may print a new error for every frame


@dataclass(frozen=True)
class Quote:
    line: int
    text: str
    times: int


def may_hold_error(lines: str) -> bool:
    """Takes lines joined by spaces. It is many times faster than `is_error`, and true if that is of one of them."""
    lower, spaced = lines.lower(), f" {lines}"
    return any(word in lower for word in _WORDS) or any(mark in spaced for mark in (*_LEVELS, "_ERR"))


def is_error(line: str) -> bool:
    return bool(may_hold_error(line) and _ERROR.search(line) and _ERROR.search(_NO_ERROR.sub("", line)))


class Quotes:
    """Error lines, each kept once however often it comes and whatever its time of day."""

    def __init__(self) -> None:
        self._kept: dict[str, Quote] = {}

    def add(self, quote: Quote) -> None:
        key = _CLOCK.sub("", quote.text)
        if known := self._kept.get(key):
            self._kept[key] = Quote(min(known.line, quote.line), known.text, known.times + quote.times)
        elif len(self._kept) < _MOST:
            self._kept[key] = quote

    def in_order(self) -> tuple[Quote, ...]:
        return tuple(sorted(self._kept.values(), key=lambda quote: quote.line))
