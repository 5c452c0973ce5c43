"""Gathers the mistakes in the files that users write, so that all are told at once."""

import difflib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from toolchains.errors import Mistake


class Place(NamedTuple):
    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Problems:
    def __init__(self) -> None:
        self._found: set[tuple[Place, str]] = set()

    def add(self, place: Place, message: str) -> None:
        self._found.add((place, message))

    def __len__(self) -> int:
        return len(self._found)

    def __iter__(self) -> Iterator[str]:
        return (f"{place}: {message}".replace("\n", "\n  ") for place, message in sorted(self._found))

    def raise_any(self) -> None:
        if self._found:
            raise Mistake("\n".join(self))


def closest(word: str, known: Iterable[str]) -> str | None:
    by_spelling = {each.lower().replace("-", "_"): each for each in known}
    spelt = word.lower().replace("-", "_")
    matches = difflib.get_close_matches(spelt, by_spelling, 5, 0.65)
    # Two swapped characters are the likeliest slip, and difflib rates that no higher than a wrong one.
    return by_spelling[min(matches, key=lambda each: sorted(each) != sorted(spelt))] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    known = list(known)
    if close := closest(word, known):
        return f'Did you mean "{close}"?'
    return f"Use one of: {', '.join(known)}" if known else "Remove it"
