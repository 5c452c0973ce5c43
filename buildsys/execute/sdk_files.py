"""Finds the files of an SDK that the user installed: a folder, a wheel or a Python, here or behind a command prefix."""

import fnmatch
import io
import json
import os
import posixpath
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from buildsys.project.plan import Plan
from buildsys.project.settings import SdkTable
from cache.digest import Digest, digest_chunks
from toolchains.envs import process
from toolchains.errors import Mistake
from toolchains.registry import declared_sdk
from toolchains.samples.select import Selection, is_litter, select

_PYTHON = re.compile(r"python[\d.]*")
_ASK = "import json, site, sys; print(json.dumps([sys.prefix, site.getsitepackages()[0]]))"


@dataclass(frozen=True)
class Install:
    name: str
    kind: str
    """This is "folder", "wheel" or "Python"."""
    path: str
    command: tuple[str, ...] = ()
    timeout: float = 0
    """The seconds for which the command may stay silent."""

    def __str__(self) -> str:
        return f"{self.path}, through {self.command[0]}" if self.command else self.path


@dataclass(frozen=True)
class Contents:
    top: str
    digests: dict[str, Digest]
    """Each file's digest, by its path from `top`."""
    prefix: str | None = None
    """If the SDK is a Python, this is the folder that holds its bin/."""


def locate(plan: Plan, name: str) -> Install | None:
    """Gives None if the SDK is not on this machine. It starts no process."""
    stated, command = plan.settings.sdk_path(name), plan.settings.sdk_command(name)
    if stated and command:
        kind = "Python" if _PYTHON.fullmatch(posixpath.basename(stated)) else "folder"
        program = shutil.which(plan.root / command[0] if "/" in command[0] else command[0])
        timeout = (plan.settings.sdks.get(name) or SdkTable()).timeout
        return Install(name, kind, stated, (os.path.abspath(program), *command[1:]), timeout) if program else None
    if not stated:
        return None
    path = Path(os.path.abspath(plan.root / stated))
    if not path.exists() and _PYTHON.fullmatch(stated):
        path = Path(shutil.which(stated) or path)
    if (path / "pyvenv.cfg").is_file() or (path / "conda-meta").is_dir():
        path = path / "bin" / "python"
    if path.is_file():
        kind = "wheel" if path.suffix == ".whl" else "Python" if _PYTHON.fullmatch(path.name) else "folder"
        return Install(name, kind, str(path))
    # An empty folder is a mount point with nothing mounted.
    return Install(name, "folder", str(path)) if path.is_dir() and any(path.glob("*")) else None


def _packages(name: str) -> tuple[str, ...]:
    """Patterns for the packages that count in a Python. The installers' records differ between machines."""
    declared = declared_sdk(name)
    return (declared.packages if declared else ()) or ("*",)


def _counts(install: Install, ignore: Sequence[str]) -> Callable[[str], bool]:
    packages = _packages(install.name) if install.kind == "Python" else ("*",)
    ignored = [each for pattern in ignore for each in (pattern, f"{pattern}/*")]
    ignored += ["*.dist-info/*"] * (install.kind == "Python")

    def counts(inner: str) -> bool:
        first = inner.partition("/")[0].removesuffix(".py")
        wanted = any(fnmatch.fnmatchcase(first, each) for each in packages)
        return wanted and not any(fnmatch.fnmatchcase(inner, each) for each in ignored)

    return counts


def contents(install: Install, ignore: Sequence[str], digest: Callable[[str], Digest]) -> Contents:
    """Hashes the SDK's files. If they are behind a command prefix, it starts that and reads them through `tar`."""
    counts = _counts(install, ignore)
    if install.command:
        prefix, top = json.loads(_ask(install)) if install.kind == "Python" else (None, install.path)
        return Contents(top, dict(_streamed(install, top, counts)), prefix)
    top, prefix = Path(install.path), None
    names = [top.name]
    if install.kind == "Python":
        prefix = top.parent.parent
        top = next(
            prefix.glob(f"lib/{'python3*' if top.name in ('python', 'python3') else top.name}/*-packages"), prefix
        )
        names = [f"{top.name}/{each.name}" for each in top.glob("*") if counts(each.name) and not is_litter(each.name)]
    digests = {}
    for path in select(top.parent, Selection(f"sdk {install.name}", tuple(names), hidden=True)):
        inner, file = posixpath.relpath(path, top.name), os.path.join(top.parent, path)
        if os.path.isfile(file) and counts(inner):
            try:
                digests[inner] = digest(file)
            except OSError as error:
                raise Mistake(f"{file} cannot be read: {error.strerror}.\nFix: check its permissions") from None
    return Contents(str(top), digests, str(prefix) if prefix else None)


def _refused(install: Install, printed: bytes) -> Mistake:
    words = printed.decode(errors="replace").strip().splitlines()[-1:] or ["it printed nothing"]
    return Mistake(
        f'the SDK "{install.name}" cannot be read in {install}: {words[0]}\n'
        f"Fix: check command and path in [sdk.{install.name}]. The command must run the words after it, such as tar"
    )


def _argv(install: Install, work: str, *words: str) -> list[str]:
    return [*(word.replace("{work}", work) for word in install.command), *words]


@contextmanager
def _probing(install: Install, *words: str) -> Iterator["_Probe"]:
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryFile() as errors:
        argv = _argv(install, work, *words)
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": errors}
        with subprocess.Popen(argv, cwd=work, start_new_session=True, **streams) as child:
            try:
                yield _Probe(install, child, errors)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)


class _Probe(io.RawIOBase):
    """What a command behind the prefix prints. It may take any time while bytes come, since an SDK is large."""

    def __init__(self, install: Install, child: "subprocess.Popen[bytes]", errors: IO[bytes]) -> None:
        self._install, self._child, self._errors = install, child, errors

    def readinto(self, buffer: Any) -> int:
        assert self._child.stdout
        descriptor = self._child.stdout.fileno()
        self._wait_for(lambda: process.readable(descriptor, 0.1))
        return os.readv(descriptor, [buffer])

    def status(self) -> int:
        self.readall()
        self._wait_for(lambda: process.poll(self._child, 0.1) is not None)
        return self._child.returncode

    def refusal(self) -> Mistake:
        self._errors.seek(0)
        return _refused(self._install, self._errors.read())

    def _wait_for(self, happened: Callable[[], bool]) -> None:
        install, started = self._install, time.monotonic()
        while not happened():
            process.raise_if_stopping()
            if time.monotonic() - started > install.timeout:
                raise Mistake(
                    f'the SDK "{install.name}" cannot be read in {install}: it gave no answer for '
                    f"{install.timeout:g} s.\n"
                    f"Fix: check that command in [sdk.{install.name}] runs without a prompt. If it is only slow to "
                    "start, raise timeout there"
                )


def _ask(install: Install) -> bytes:
    with _probing(install, install.path, "-c", _ASK) as probe:
        answer = probe.readall().strip()
        if probe.status() or not answer.endswith(b"]"):
            raise probe.refusal()
    return answer.splitlines()[-1]


def _streamed(install: Install, top: str, counts: Callable[[str], bool]) -> Iterator[tuple[str, Digest]]:
    import tarfile

    wanted = " ".join(_packages(install.name)) if install.kind == "Python" else "."
    script = f'cd "$1" && tar -chf - $(ls -d {wanted} 2>/dev/null)'
    seen: dict[str, Digest] = {}
    with _probing(install, "sh", "-c", script, "sh", top) as tar:
        try:
            with tarfile.open(fileobj=tar, mode="r|") as archive:
                for member in archive:
                    inner = posixpath.normpath(member.name)
                    if member.islnk():
                        seen[inner] = seen[posixpath.normpath(member.linkname)]
                    elif member.isfile() and (content := archive.extractfile(member)):
                        seen[inner] = digest_chunks(iter(partial(content.read, 1 << 20), b""))
        except tarfile.TarError:
            seen.clear()
        # Status 1 is for a link that leads nowhere, which a folder's digest leaves out too.
        if not seen or tar.status() not in (0, 1):
            raise tar.refusal()
    return (
        (inner, each) for inner, each in seen.items() if counts(inner) and not any(map(is_litter, inner.split("/")))
    )
