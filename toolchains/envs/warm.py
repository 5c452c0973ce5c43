"""Starts workers without importing their libraries each time: for a small model, that is most of a build."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from toolchains.envs import process

AVAILABLE = sys.platform == "linux"
"""Elsewhere, system libraries do not survive a fork."""
_SCRIPT = Path(__file__).with_name("forkserver.py")


class _Copy:
    """A worker that the server started."""

    def __init__(self, pid: int, news: int) -> None:
        self.pid = pid
        self._news = news
        self._status: int | None = None

    def poll(self, patience: float) -> int | None:
        if self._status is None and (line := _line(self._news, patience)) is not None:
            self._status = int(line) if line else -signal.SIGKILL
        return self._status


def _line(descriptor: int, patience: float) -> bytes | None:
    """None if nothing has come, and empty if nothing will."""
    if not process.readable(descriptor, patience):
        return None
    line = b""
    while (byte := os.read(descriptor, 1)) not in (b"", b"\n"):
        line += byte
    return line


class Unserved(Exception):
    """The server is not there, and no worker has started."""


class Server:
    """A `forkserver`. It ends when this is closed, or when we die."""

    def __init__(self, python: Sequence[str], modules: Sequence[str], folder: Path, env: Mapping[str, str]) -> None:
        self._line, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._sending = threading.Lock()
        with theirs:
            self._process = subprocess.Popen(
                [*python, _SCRIPT, folder, *modules],
                cwd=folder,
                env=env,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with self._sending:
            self._line.close()

    def wait(self, patience: float) -> bool:
        """Whether it is ready, or never will be."""
        with suppress(OSError, ValueError):
            return process.readable(self._line.fileno(), patience)
        return True

    def run(
        self, argv: Sequence[str | Path], *, cwd: Path, env: Mapping[str, str], log: Path, timeout: float
    ) -> int | None:
        """As `process.run`, given what would follow `python`: a folder with a `__main__.py`. Raises Unserved."""
        process.raise_if_stopping()
        request = json.dumps({"argv": list(map(str, argv)), "cwd": str(cwd), "env": dict(env)}).encode()
        with ExitStack() as ours:
            with ExitStack() as theirs:
                (lifeline, held), (news, telling) = os.pipe(), os.pipe()
                for stack, descriptor in ((theirs, lifeline), (ours, held), (ours, news), (theirs, telling)):
                    stack.callback(os.close, descriptor)
                output = theirs.enter_context(log.open("ab")).fileno()
                try:
                    with self._sending:
                        socket.send_fds(self._line, [request], [lifeline, output, telling])
                except OSError:
                    raise Unserved from None
            deadline = time.monotonic() + timeout
            while (pid := _line(news, 0.05)) is None:
                process.raise_if_stopping()
                if time.monotonic() > deadline:
                    return None
            if not pid or int(pid) <= 1:  # an exit status: it died before it could begin
                raise Unserved
            copy = _Copy(int(pid), news)
            return process.attend(copy.pid, copy.poll, deadline)
