"""Reads `[cluster]` in `modelmake.toml`."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from buildsys.project.locations import shared_location
from cache.backends.address import Address
from toolchains.options import ProjectPath, Table

SCHEDULER, STORE = "MODELMAKE_SCHEDULER", "MODELMAKE_CLUSTER_STORE"
CERTIFICATES, PLAIN_TCP = "MODELMAKE_CLUSTER_CERTIFICATES", "MODELMAKE_CLUSTER_PLAIN_TCP"
_ADDRESS = re.compile(r"(?:(tcp|tls)://)?([\w.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?/?", re.IGNORECASE)
_USUAL_PORT = 8786


def is_loopback(address: str) -> bool:
    """It goes by the text alone, since a name may lead elsewhere tomorrow."""
    found = _ADDRESS.fullmatch(address.strip())
    host = found[2].strip("[]").lower() if found else ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def scheduler_address(text: str) -> str:
    """Gives the address in full, or nothing for "off". Without a scheme it is TLS, unless the host is loopback."""
    if text.strip().lower() in ("", "off"):
        return ""
    found = _ADDRESS.fullmatch(text.strip())
    if not found or int(found[3] or 0) > 0xFFFF:
        raise ValueError("is not a Dask scheduler's address.\nFix: write HOST or HOST:PORT, or off")
    scheme = found[1] or ("tcp" if is_loopback(text) else "tls")
    return f"{scheme.lower()}://{found[2]}:{found[3] or _USUAL_PORT}"


class ClusterTable(Table):
    scheduler: Annotated[str, AfterValidator(scheduler_address)] = Field(
        "", description=f'A Dask scheduler, as HOST or HOST:PORT, or "off". {SCHEDULER} wins.'
    )
    store: Annotated[str, AfterValidator(shared_location(STORE))] = Field(
        "", description=f"A folder, or an s3, gs or az URL, that you and the workers may write. {STORE} wins."
    )
    certificates: ProjectPath | None = Field(
        None, description=f"The folder of the cluster's certificates, if not the user's own. {CERTIFICATES} wins."
    )
    plain_tcp: bool = Field(
        False, description=f"Allow tcp:// off loopback, where anyone who reaches a port can run code. {PLAIN_TCP} wins."
    )


@dataclass(frozen=True)
class ClusterSettings:
    scheduler: str
    """Empty if tools run on this machine."""
    store: Address | None
    certificates: Path
    plain_tcp: bool

    def exposure(self, scheduler: str, *listening: str) -> str | None:
        """Says why that scheduler must not be used, by a process that also listens on those hosts."""
        exposed = next((each for each in (scheduler, *listening) if not is_loopback(each)), None)
        if not (exposed and scheduler.startswith("tcp://")) or self.plain_tcp:
            return None
        return (
            f"without TLS, anyone who reaches {exposed} can run code on the cluster.\n"
            "Fix: run `modelmake certificates`, and write tls:// for tcp://. On a network that only trusted machines "
            f"reach, you may set plain_tcp = true in [cluster], or {PLAIN_TCP}=1"
        )
