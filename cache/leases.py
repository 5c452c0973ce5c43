"""Records what running builds are using, so that clean-up can spare it.

Each run has a folder of its own. It holds a lock that the system frees when the run dies, a list of the keys and
digests in use, and the run's scratch files.
"""

import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cache.locks import is_held, locked

_GUARD = "guard.lock"


class Lease:
    def __init__(self, leases: Path) -> None:
        """Raises OSError if the folder cannot be written."""
        self.folder = leases / os.urandom(8).hex()
        self._names: set[str] = set()
        self._writing = threading.Lock()
        self._holding = ExitStack()
        with leased(leases):  # which also clears up after runs that were killed
            self._holding.enter_context(locked(self.folder / "alive.lock"))

    def hold(self, names: Iterable[str]) -> None:
        """Protects these keys or digests from clean-up. Call it before relying on their files."""
        with self._writing:
            if new := [name for name in names if name not in self._names]:
                self.folder.mkdir(parents=True, exist_ok=True)  # someone may have deleted the whole cache
                with locked(self.folder.parent / _GUARD), (self.folder / "names").open("a") as file:
                    file.writelines(f"{name}\n" for name in new)
                self._names.update(new)

    def close(self) -> None:
        self._holding.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def _is_lease(folder: Path) -> bool:
    """Tells our folders from others, since the cache may have been put in a folder that was already in use."""
    named = re.fullmatch(r"[0-9a-f]{16}", folder.name) and not folder.is_symlink()
    return bool(named) and any(os.path.isfile(folder / name) for name in ("alive.lock", "names"))


@contextmanager
def leased(leases: Path) -> Iterator[set[str]]:
    """Gives the names that live runs hold. No run can add one until the block ends, so keep it short."""
    names: set[str] = set()
    with locked(leases / _GUARD):
        for folder in filter(_is_lease, leases.iterdir()):
            with suppress(OSError):
                if is_held(folder / "alive.lock"):
                    names.update((folder / "names").read_text().split())
                else:
                    shutil.rmtree(folder, ignore_errors=True)
        yield names
