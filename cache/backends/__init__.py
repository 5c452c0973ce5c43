"""Places that hold files by path: a folder, or a bucket."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol


class BackendError(Exception):
    """The message says what the place did, such as "cannot be reached". It never holds a secret."""


class Refused(BackendError):
    """The place works, but will not do this for us."""


class Stored(NamedTuple):
    path: str
    size: int
    modified: float

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Backend(Protocol):
    """Every method raises BackendError when the place fails."""

    def stat(self, path: str) -> Stored | None: ...

    def read(self, path: str) -> Iterator[bytes]:
        """Raises FileNotFoundError."""

    def write(self, path: str, chunks: Iterable[bytes], size: int, overwrite: bool) -> bool:
        """Readers see all of the file or none. False if it exists, and was not to be overwritten."""

    def delete(self, path: str) -> None:
        """A file that is not there is no error."""

    def list(self, folder: str) -> Iterator[Stored]: ...
