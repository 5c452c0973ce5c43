"""Finds the line of every key in a TOML text, in one pass. The parser does not tell them."""

import re
from collections.abc import Iterator

import tomli

KeyPath = tuple[str | int, ...]

_STRING = r"""\"\"\"(?:\\.|[^\\])*?\"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'"""
_TOKEN = re.compile(rf"""{_STRING}|#[^\n]*|[\n=,\[\]{{}}]|[^\s=,\[\]{{}}#"']+""", re.DOTALL)
_BARE = re.compile(r"[\w-]+")


def key_lines(text: str) -> dict[KeyPath, int]:
    """For a text that has been parsed without a fault. A key that stands on several lines gets its first."""
    found: dict[KeyPath, int] = {}
    for path, line in _keys(text):
        for length in range(1, len(path) + 1):
            found.setdefault(path[:length], line)
    return found


def _keys(text: str) -> Iterator[tuple[KeyPath, int]]:
    table: KeyPath = ()
    key: KeyPath = ()
    brackets: list[tuple[str, KeyPath]] = []  # the lists and inline tables that are open, each with its key
    words: list[str] = []
    line, in_value = 1, False
    for token in _TOKEN.findall(text):
        if token == "=":
            key, in_value = (*(brackets[-1][1] if brackets else table), *_parts(words)), True
            yield key, line
        elif token in ("[", "{") and in_value:
            brackets.append((token, brackets[-1][1] if brackets and brackets[-1][0] == "[" else key))
            in_value = token == "["
        elif token in ("]", "}") and brackets:
            brackets.pop()
            in_value = True
        elif token == "]" and words:
            yield (table := _parts(words)), line
        elif token == "," or (token == "\n" and not brackets):
            in_value = bool(brackets) and brackets[-1][0] == "["
        elif not in_value and token[0] not in "#[]\n":
            words.append(token)
            continue
        words.clear()
        line += token.count("\n")


def _parts(words: list[str]) -> KeyPath:
    written = "".join(words)
    if _BARE.fullmatch(written):
        return (written,)
    parts, inner = [], tomli.loads(f"{written} = 0")
    while isinstance(inner, dict):
        ((part, inner),) = inner.items()
        parts.append(part)
    return tuple(parts)
