"""Reads where a store is, which people write as a folder or a URL."""

import re
from collections.abc import Callable
from urllib.parse import urlsplit

from cache.backends.address import SCHEMES


def parse_location(text: str) -> str:
    """An error never quotes the text, since it may hold a password."""
    scheme, is_url, rest = text.strip().partition("://")
    if not is_url and re.match(r"[A-Za-z]\w+:/", text.strip()):
        raise ValueError("lacks a slash: a URL starts with SCHEME://")
    if not is_url:
        return text.strip()
    try:
        urlsplit(text.strip()).port  # noqa: B018
    except ValueError:
        raise ValueError("is not a valid URL.\nFix: percent-encode any / ? # [ or ] in its password") from None
    if scheme.lower() == "file":
        from urllib.request import url2pathname

        return url2pathname(urlsplit(text.strip()).path)
    if scheme.lower() not in SCHEMES or not rest.strip("/"):
        raise ValueError(f"is not a folder, or a URL that starts with {', '.join(f'{each}://' for each in SCHEMES)}")
    return f"{scheme.lower()}://{rest}"


def shared_location(variable: str) -> Callable[[str], str]:
    """Makes a parser for a location in a file that others see. `variable` is the setting's environment form."""

    def parse(text: str) -> str:
        if re.search(r"://.*[@?]", text):
            raise ValueError(f"seems to hold a secret, and this file is shared.\nFix: set {variable} instead")
        return parse_location(text)

    return parse
