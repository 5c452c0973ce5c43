"""Sizes and ages, as people write them."""

import re

_PREFIXES = "kmgt"
_SECONDS = {"s": 1, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?)b?|b)|0", text.strip().lower())
    if not found:
        raise ValueError(f'cannot be "{text}": expected a size with its unit, such as 500 MB or 2.5 GB')
    power = _PREFIXES.index(found[2]) + 1 if found[2] else 0
    return int(float(found[1] or 0) * (1024 if found[3] else 1000) ** power)


def parse_age(text: str) -> float:
    """In seconds. There is no "m", which might be minutes or months."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(s|seconds?|h|hours?|d|days?|w|weeks?)|0", text.strip().lower())
    if not found:
        raise ValueError(f'cannot be "{text}": expected an age with its unit, such as 12h, 30d or 2w')
    return float(found[1]) * _SECONDS[found[2][0]] if found[1] else 0


def show_size(size: int) -> str:
    if size < 1e6:
        return f"{size} B" if size < 1e3 else f"{size / 1e3:.1f} kB"
    return f"{size / 1e6:.2f} MB" if size < 1e9 else f"{size / 1e9:.2f} GB"
