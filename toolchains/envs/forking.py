"""Starts workers from a fork server, since importing their libraries each time is most of a small model's build."""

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
"""On other systems, the system's libraries do not survive a fork."""
_SCRIPT = Path(__file__).with_name("forkserver.py")


class _ForkedWorker:
    def __init__(self, status_pipe: int) -> None:
        self._status_pipe = status_pipe
        self._status: int | None = None

    def poll(self, seconds: float) -> int | None:
        if self._status is None and (line := _read_line(self._status_pipe, seconds)) is not None:
            self._status = int(line) if line else -signal.SIGKILL
        return self._status


def _read_line(descriptor: int, seconds: float) -> bytes | None:
    """Returns None if no line has come yet, and an empty line if the pipe has closed."""
    if not process.readable(descriptor, seconds):
        return None
    line = b""
    while (byte := os.read(descriptor, 1)) not in (b"", b"\n"):
        line += byte
    return line


def _pipe(closes_reader: ExitStack, closes_writer: ExitStack) -> tuple[int, int]:
    reader, writer = os.pipe()
    closes_reader.callback(os.close, reader)
    closes_writer.callback(os.close, writer)
    return reader, writer


class ServerGone(Exception):
    """The server has gone, and the worker was not started, so the caller may start it in the ordinary way."""


class Server:
    """Runs `forkserver.py` under a tool's Python. That process ends when this is closed, or when we die."""

    def __init__(self, python: Sequence[str], modules: Sequence[str], folder: Path, env: Mapping[str, str]) -> None:
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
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
            self._socket.close()

    def wait(self, seconds: float) -> bool:
        """Returns True once the server is ready or has died, and False if it is still starting."""
        with suppress(OSError, ValueError):
            return process.readable(self._socket.fileno(), seconds)
        return True

    def run(
        self, argv: Sequence[str | Path], *, cwd: Path, env: Mapping[str, str], log: Path, timeout: float
    ) -> int | None:
        """Works like `process.run`, but `argv` starts with a folder that has a `__main__.py`. May raise ServerGone."""
        process.raise_if_stopping()
        request = json.dumps({"argv": list(map(str, argv)), "cwd": str(cwd), "env": dict(env)}).encode()
        with ExitStack() as ours:
            with ExitStack() as theirs:
                lifeline, _ = _pipe(theirs, ours)
                status_pipe, status_writer = _pipe(ours, theirs)
                output = theirs.enter_context(log.open("ab")).fileno()
                try:
                    with self._sending:
                        socket.send_fds(self._socket, [request], [lifeline, output, status_writer])
                except OSError:
                    raise ServerGone from None
            deadline = time.monotonic() + timeout
            while (pid := _read_line(status_pipe, 0.05)) is None:
                process.raise_if_stopping()
                if time.monotonic() > deadline:
                    return None
            if not pid or int(pid) <= 1:  # That is an exit status, so the worker died before it could begin.
                raise ServerGone
            return process.supervise(int(pid), _ForkedWorker(status_pipe).poll, deadline)
