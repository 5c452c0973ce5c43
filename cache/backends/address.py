"""An address says where a remote is. No cloud client is imported until it is opened."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from cache.backends import Backend
from cache.backends.folder import FolderBackend

SCHEMES = ("s3", "gs", "az", "http", "https")


@dataclass(frozen=True)
class Address:
    location: str = field(repr=False)
    """This is a folder, or a URL with one of `SCHEMES`."""
    timeout: float = 7
    """A run may lose this many seconds in all to waiting for the remote."""
    machine_role: bool = False
    """If there are no other credentials, this allows asking the cloud machine that we run on for some."""

    def __str__(self) -> str:
        """Leaves out any password or query, so that the address may be shown."""
        return re.sub(r"(?<=://).*@|\?.*", "", self.location, flags=re.S) if "://" in self.location else self.location

    def open(self, create: bool = False) -> Backend:
        if "://" not in self.location:
            return FolderBackend(Path(self.location), create)
        from cache.backends.cloud import CloudBackend

        return CloudBackend(self.location, self.timeout, self.machine_role)
