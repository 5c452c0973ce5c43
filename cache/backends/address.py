"""Where a remote is. Imports no client until it is opened."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from cache.backends import Backend
from cache.backends.folder import FolderBackend

SCHEMES = ("s3", "gs", "az", "http", "https")


@dataclass(frozen=True)
class Address:
    location: str = field(repr=False)
    """A folder, or a URL with one of `SCHEMES`."""
    timeout: float = 7
    """The seconds that a run may lose to it."""
    machine_role: bool = False
    """Without other credentials, ask the cloud machine that we run on for some."""

    def __str__(self) -> str:
        """Without a password or a query, so that it may be shown."""
        return re.sub(r"(?<=://).*@|\?.*", "", self.location, flags=re.S) if "://" in self.location else self.location

    def open(self, create: bool = False) -> Backend:
        """Raises BackendError."""
        if "://" not in self.location:
            return FolderBackend(Path(self.location), create)
        from cache.backends.cloud import CloudBackend

        return CloudBackend(self.location, self.timeout, self.machine_role)
