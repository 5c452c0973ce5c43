"""Imports a tool's libraries once, then starts each worker as a copy of itself. Standard library only.

    python forkserver.py FOLDER MODULE...

It runs no worker itself, so every copy starts from the same state. Its standard input is a socket, on which each
request comes with three descriptors: the worker's input, its log, and a pipe for its process id and exit status.
"""

import sys

if __name__ == "__main__":
    del sys.path[0]  # The files beside this script would hide modules of the same name.

import gc
import importlib.util
import json
import os
import py_compile
import signal
import socket
import types
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

_LARGEST = 1 << 18


def _can_fork() -> bool:
    """Forking is safe only with a single thread. We fork once first, since OpenBLAS then ends its own threads."""
    if not (pid := os.fork()):
        os._exit(0)
    os.waitpid(pid, 0)
    return len(os.listdir("/proc/self/task")) == 1


def _add_bytecode(code: Path, known: dict[bytes, bytes]) -> None:
    """Workers share most of their modules, so each is compiled once. `known` has the bytecode of each source."""
    for path in code.glob("*/**/*.py"):
        cached = Path(importlib.util.cache_from_source(str(path)))
        with suppress(OSError, py_compile.PyCompileError):  # The worker will tell of it.
            if (source := path.read_bytes()) in known:
                cached.parent.mkdir(exist_ok=True)
                cached.write_bytes(known[source])
            else:
                py_compile.compile(
                    str(path), doraise=True, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH
                )
                known[source] = cached.read_bytes()


def _work(request: dict[str, Any], lifeline: int, log: int) -> None:
    for descriptor, number in ((lifeline, 0), (log, 1), (log, 2)):
        os.dup2(descriptor, number)
    os.close(lifeline)
    os.close(log)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    if "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["tempdir"] = None
    sys.argv = request["argv"]
    sys.path.insert(0, sys.argv[0])
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = os.path.join(sys.argv[0], "__main__.py")
    with open(module.__file__, "rb") as file:
        code = compile(file.read(), module.__file__, "exec", dont_inherit=True)
    exec(code, vars(module))


def _watch(request: dict[str, Any], lifeline: int, log: int, status_pipe: int) -> NoReturn:
    """Forks the worker and reports its exit status, which only a parent can learn. The server is too busy to wait."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        try:
            os.write(status_pipe, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.setsid()
    os.write(status_pipe, b"%d\n" % os.getpid())
    os.close(status_pipe)
    _work(request, lifeline, log)
    sys.exit(0)


def main() -> None:
    gc.disable()
    for name in sys.argv[2:]:
        importlib.import_module(name)
    gc.freeze()  # Otherwise each worker's garbage collector would touch, and so copy, every page.
    gc.enable()
    if not _can_fork():
        return
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    connection = socket.socket(fileno=0)
    connection.send(b"ready")
    known: dict[bytes, bytes] = {}
    while (message := socket.recv_fds(connection, _LARGEST, 3))[0]:
        request = json.loads(message[0])
        _add_bytecode(Path(request["argv"][0]), known)
        if not os.fork():
            connection.detach()
            os.dup2(1, 0)  # the build must see the socket close if the server dies
            _watch(request, *message[1])
        for descriptor in message[1]:
            os.close(descriptor)
    os._exit(0)


if __name__ == "__main__":
    main()
