"""The fork servers of one run: one for each tool that has been used, or is about to be."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from buildsys.execute import capacity
from buildsys.execute.variables import variables_for
from cache.store import Lost, Store
from toolchains.envs import forking
from toolchains.errors import Mistake

OWN_PYTHON = (sys.executable, "-S")
"""This runs the worker of a tool that we do not install."""
_STANDARD = ("__future__", "json", "pathlib", "shutil", "subprocess", "threading", "traceback", "typing")
_MOST = 12
_early: dict[Sequence[str], forking.Server] = {}


def _start(python: Sequence[str], modules: Sequence[str], folder: Path) -> forking.Server:
    return forking.Server([*python, "-s", "-B"], (*_STANDARD, *modules), folder, variables_for(folder, python))


def start_own_early(folder: Path) -> None:
    """Starts the server for our own Python while the project is still being read. It writes nothing in `folder`."""
    if forking.AVAILABLE:
        with suppress(OSError):
            _early[OWN_PYTHON] = _start(OWN_PYTHON, (), folder)


class Servers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._started: dict[Sequence[str], forking.Server] = {}
        self._open = ExitStack()
        self._lock = threading.Lock()
        self._closed = False
        while _early:
            self._keep(*_early.popitem())

    def close(self) -> None:
        with self._lock, suppress(Lost):
            self._closed = True
            self._open.close()

    def get(self, python: Sequence[str], modules: Sequence[str] = ()) -> forking.Server | None:
        """Starts the server if need be. It takes requests at once, and answers when it is ready."""
        with self._lock:
            if python not in self._started and forking.AVAILABLE and not self._closed and len(self._started) < _MOST:
                folder = self._open.enter_context(self._store.workspace())
                for name in ("home", "tmp"):
                    (folder / name).mkdir()
                self._keep(python, _start(python, modules, folder))
            return self._started.get(python)

    def _keep(self, python: Sequence[str], server: forking.Server) -> None:
        self._open.callback(server.close)
        self._started[python] = server

    def start_ahead(self, wanted: Callable[[], Iterable[tuple[Sequence[str], Sequence[str]]]]) -> None:
        """Starts the servers one at a time, and only while a core is idle, since a tool may not be needed after all."""

        def start() -> None:
            with suppress(Mistake, OSError):  # Whoever needs the tool will meet the same error, and tell of it.
                for python, modules in wanted():
                    while not (self._closed or python in self._started or capacity.a_core_is_idle()):
                        time.sleep(0.05)
                    server = self.get(python, modules)
                    while server and not self._closed and not server.wait(0.1):
                        pass

        threading.Thread(target=start, daemon=True).start()
