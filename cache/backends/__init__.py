"""A backend holds a store's files by path, in a folder or a bucket."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol


class BackendError(Exception):
    """The message says what went wrong, such as "cannot be reached". It never holds a secret."""


class Refused(BackendError):
    """The backend works, but does not allow us to do this."""


class Stored(NamedTuple):
    path: str
    size: int
    modified: float

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Backend(Protocol):
    """Every method raises BackendError when the folder or the server fails."""

    def stat(self, path: str) -> Stored | None: ...

    def read(self, path: str) -> Iterator[bytes]:
        """Raises FileNotFoundError if there is no such file."""

    def write(self, path: str, chunks: Iterable[bytes], size: int, overwrite: bool) -> bool:
        """Readers see all of the file or none. Returns False if it exists and `overwrite` is false."""

    def delete(self, path: str) -> None:
        """It is no error if the file does not exist."""

    def list(self, folder: str) -> Iterator[Stored]: ...
