"""`[cluster]` in `modelmake.toml`."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field

from buildsys.project.locations import shared_location
from cache.backends.address import Address
from toolchains.options import Table

SCHEDULER, STORE = "MODELMAKE_SCHEDULER", "MODELMAKE_CLUSTER_STORE"
_ADDRESS = re.compile(r"(?:(tcp|tls)://)?([\w.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?/?", re.IGNORECASE)
_USUAL_PORT = 8786


def scheduler_address(text: str) -> str:
    """In full, or nothing for "off"."""
    if text.strip().lower() in ("", "off"):
        return ""
    found = _ADDRESS.fullmatch(text.strip())
    if not found or int(found[3] or 0) > 0xFFFF:
        raise ValueError("is not a Dask scheduler's address.\nFix: write tcp://HOST:PORT or tls://HOST:PORT, or off")
    return f"{(found[1] or 'tcp').lower()}://{found[2]}:{found[3] or _USUAL_PORT}"


class ClusterTable(Table):
    scheduler: Annotated[str, AfterValidator(scheduler_address)] = Field(
        "", description=f'A Dask scheduler, as tcp://HOST:PORT or tls://HOST:PORT, or "off". {SCHEDULER} wins.'
    )
    store: Annotated[str, AfterValidator(shared_location(STORE))] = Field(
        "", description=f"A folder, or an s3, gs or az URL, that you and the workers may write. {STORE} wins."
    )


@dataclass(frozen=True)
class ClusterSettings:
    scheduler: str
    """Empty if tools run on this machine."""
    store: Address | None
