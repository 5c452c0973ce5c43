"""The fork servers of one run: one for each tool that has been used, or is about to be."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress

from buildsys.engine import capacity
from buildsys.engine.workspace import variables_for
from cache.store import Lost, Store
from toolchains.envs import warm
from toolchains.errors import Mistake

OWN_PYTHON = (sys.executable, "-S")
"""For the worker of a tool that we do not install."""
_STANDARD = ("json", "pathlib", "shutil", "subprocess", "threading", "traceback", "typing")
_MOST = 12


class Servers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._started: dict[Sequence[str], warm.Server] = {}
        self._open = ExitStack()
        self._lock = threading.Lock()
        self._closed = False

    def close(self) -> None:
        with self._lock, suppress(Lost):
            self._closed = True
            self._open.close()

    def get(self, python: Sequence[str], modules: Sequence[str] = ()) -> warm.Server | None:
        """Starts it if need be. It takes requests at once, and answers when it is ready."""
        with self._lock:
            if python not in self._started and warm.AVAILABLE and not self._closed and len(self._started) < _MOST:
                folder = self._open.enter_context(self._store.workspace())
                for name in ("home", "tmp"):
                    (folder / name).mkdir()
                server = warm.Server(
                    [*python, "-s", "-B"], (*_STANDARD, *modules), folder, variables_for(folder, python)
                )
                self._open.callback(server.close)
                self._started[python] = server
            return self._started.get(python)

    def start_ahead(self, wanted: Callable[[], Iterable[tuple[Sequence[str], Sequence[str]]]]) -> None:
        """One at a time, and only while a core is idle, since a tool may not be needed after all."""

        def start() -> None:
            with suppress(Mistake, OSError):  # whoever needs the tool will meet that too, and tell
                for python, modules in wanted():
                    while not (self._closed or python in self._started or capacity.a_core_is_idle()):
                        time.sleep(0.05)
                    server = self.get(python, modules)
                    while server and not self._closed and not server.wait(0.1):
                        pass

        threading.Thread(target=start, daemon=True).start()
