"""Which precisions stand for each other. Standard library only, so that a worker can be shipped with it."""

from __future__ import annotations


def satisfies(found: str | None, asked: str) -> bool:
    """int8 and uint8 are one precision in two forms."""
    return found == asked or {found, asked} == {"int8", "uint8"}
