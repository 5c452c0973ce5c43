"""Downloads a URL."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import requests
import xxhash
from requests.adapters import HTTPAdapter, Retry

from toolchains.errors import Mistake, ToolFailure, brief
from toolchains.kinds import checked_suffix

_SILENCE = 60
"""Seconds."""


def download(url: str, name: str, digest: str | None) -> dict[str, Any]:
    session, state = requests.Session(), xxhash.xxh3_128()
    retry = Retry(3, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False)
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    try:
        with session.get(url, stream=True, timeout=_SILENCE) as response, open("file", "wb") as file:
            if not response.ok:
                login = "put the login in ~/.netrc, or " * (response.status_code in (401, 403))
                kind = Mistake if response.status_code < 500 else ToolFailure
                raise kind(
                    f"{url} answers {response.status_code} {response.reason}.\nFix: {login}check url in [source]"
                )
            for chunk in response.iter_content(1 << 20):
                state.update(chunk)
                file.write(chunk)
    except requests.RequestException as error:
        cause = getattr(error.args[0], "reason", error) if error.args else error
        raise ToolFailure(f"{url} cannot be downloaded: {brief(cause)}\nFix: check the network, and the URL") from None
    if digest and state.hexdigest() != digest:
        raise Mistake(
            f"the content of {url} has changed: it is {state.hexdigest()}, and modelmake.lock has {digest}.\n"
            "Fix: if you trust the new content, run `modelmake lock` to accept it"
        )
    return {"suffix": checked_suffix(Path("file"), name, url)}
