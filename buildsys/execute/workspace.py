"""Runs a worker once, in a private folder that holds copies of its inputs."""

import contextvars
import errno
import json
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from buildsys.execute import capacity
from buildsys.execute.keys import user_files
from buildsys.execute.sealing import Seal
from buildsys.execute.spare_copies import FEWEST_FILES, Copy, SpareCopies, new_copy
from buildsys.execute.variables import variables_for
from buildsys.manifest.redaction import Hide
from cache.digest import Digest, digest_chunks
from cache.entry import Blob
from toolchains import packing
from toolchains.action import Action, Folder, Packed, Product
from toolchains.envs import forking, process
from toolchains.errors import Mistake, ToolFailure

_NO_ROOM = 1 << 16


class InputChanged(Exception):
    """A file no longer holds what was keyed."""


class ActionFailed(Exception):
    def __init__(self, cause: Mistake | ToolFailure, log: str = "", explained: bool = False) -> None:
        """If the cause is `explained`, the message does without the end of the log."""
        super().__init__(str(cause))
        self.cause = cause
        self.log = log
        self._quotes = isinstance(cause, ToolFailure) and not explained

    @staticmethod
    def of(error: "ActionFailed | Mistake | ToolFailure") -> "ActionFailed":
        return error if isinstance(error, ActionFailed) else ActionFailed(error)

    @property
    def message(self) -> str:
        """The cause, the last words of the tool if it failed, and then the fix."""
        first, _, rest = str(self.cause).partition("\n")
        ending = process.last_lines(self.log.partition("\n")[2]) if self._quotes else ""
        return "\n".join(filter(None, (first, ending, rest)))

    def plain(self) -> Mistake | ToolFailure:
        """Gives the error for a command that has no build folder to keep the log in."""
        return type(self.cause)(self.message)


class Workspace:
    def __init__(self, folder: Path, action: Action, seal: Seal, spares: SpareCopies) -> None:
        self.work, self.log = folder / "work", folder / "log"
        self.model_bytes = 0
        """The size of the staged inputs, without the samples."""
        self._folder = folder
        self._action = action
        self._seal = seal
        self._spares = spares
        self._copies: list[Copy] = []
        for name in ("work", "home", "tmp"):
            (folder / name).mkdir()

    def stage(
        self,
        locate: Callable[[str], str | Path],
        digests: Mapping[str, Mapping[str, Digest]],
        copy_out: Callable[[Iterable[tuple[Blob, Path]]], None],
    ) -> None:
        """The tool reads copies, so an edit to the originals cannot reach a result keyed on the old bytes."""
        inputs = self._action.inputs.items()
        products = {name: given for name, given in inputs if isinstance(given, Product)}
        copy_out((blob_of(given), self.work / name) for name, given in products.items())
        self.model_bytes = sum(given.size for name, given in products.items() if _is_model(name))
        for name, given in inputs:
            if isinstance(given, Packed):
                packed = (self.work / name).rename(self._folder / "packed")
                packing.unpack(packed, self.work / name)
                packed.unlink()
            if isinstance(given, Product):
                continue
            keyed = digests[given.label]
            if isinstance(given, Folder) and len(given.files) >= FEWEST_FILES and self._stands_alone(name):
                contents = {inner: keyed[path] for inner, path in given.files}
                if not (copy := self._spares.take(contents, self.work / name)):
                    self._copy_in(user_files(name, given), locate, keyed)
                self._copies.append(copy or new_copy(self.work / name, contents))
            else:
                self._copy_in(user_files(name, given), locate, keyed)
            if _is_model(name):
                self.model_bytes += sum(os.path.getsize(f"{self.work}/{each}") for each, _ in user_files(name, given))

    def _stands_alone(self, name: str) -> bool:
        """Whether that input is a folder of `work` in which no other input lies."""
        own = not any(other.startswith(f"{name}/") for other in self._action.inputs)
        return own and "/" not in name and not (self.work / name).exists()

    def _copy_in(
        self, files: Sequence[tuple[str, str]], locate: Callable[[str], str | Path], keyed: Mapping[str, Digest]
    ) -> None:
        for folder in {posixpath.dirname(staged) for staged, _ in files}:
            (self.work / folder).mkdir(parents=True, exist_ok=True)
        copies = [(locate(path), f"{self.work}/{staged}") for staged, path in files]
        for (_, path), digest in zip(files, copy_all(copies), strict=True):
            if digest != keyed[path]:
                raise InputChanged(path)

    def hand_on_copies(self) -> None:
        """Call it once the outputs are stored, since one may be a link to an input."""
        while self._copies:
            self._spares.keep(self._copies.pop())

    def execute(
        self,
        python: Sequence[str],
        code: Mapping[str, bytes],
        variables: Mapping[str, str],
        timeout: float,
        server: forking.Server | None = None,
    ) -> dict[str, Any]:
        """Runs the worker and gives its report. Its outputs are then in `work`."""
        folder, action, worker = self._folder, self._action, self._action.worker
        for path, source in code.items():
            (folder / "code" / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / "code" / path).write_bytes(source)
        request = json.dumps({"module": worker.module, "function": worker.function, "options": action.options})
        (folder / "request.json").write_text(request)
        self.log.write_text(f"# {request}\n")

        status = self._run(python, {**variables_for(folder, python), **variables}, timeout, server)
        # A tool may exit with 0 after a write that failed, and half a model must not be stored.
        if shutil.disk_usage(folder).free < _NO_ROOM:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder.parents[2]))

        self.log.write_text(printed := self._sealed(self.log.read_text("utf-8", "replace")), encoding="utf-8")
        data = _reply(action, folder / "reply.json", status, timeout, printed, self._sealed)
        if lacking := [name for name in action.outputs if not (self.work / name).is_file()]:
            raise ActionFailed(ToolFailure(f"{action.tool.name} wrote no {lacking[0]}"), printed)
        return self._seal.report(data)

    def _sealed(self, text: str) -> str:
        return self._seal.text(text.replace(f"{self.work}/", "").replace(f"{self._folder}/", ""))

    def _run(
        self, python: Sequence[str], env: Mapping[str, str], timeout: float, server: forking.Server | None
    ) -> int | None:
        argv = [self._folder / name for name in ("code", "request.json", "reply.json")]
        if server:
            with suppress(forking.ServerGone):
                return server.run(argv, cwd=self.work, env=env, log=self.log, timeout=timeout)
        return process.run([*python, "-s", "-B", *argv], cwd=self.work, env=env, log=self.log, timeout=timeout)


def _is_model(name: str) -> bool:
    return not name.lstrip("_").startswith(("samples", "calibration", "validation", "labels", "expected", "actual"))


def blob_of(product: Product) -> Blob:
    return Blob(Digest(product.digest), product.size)


def _reply(
    action: Action, path: Path, status: int | None, timeout: float, printed: str, sealed: Hide
) -> dict[str, Any]:
    if status != 0 or not path.is_file():
        fix = "\nFix: if it needs longer, raise timeout in its table" if status is None else ""
        name = action.tool.name
        raise ActionFailed(ToolFailure(f"{name} {process.describe_exit(status, timeout)}{fix}"), printed)
    reply = json.loads(path.read_bytes())
    if "mistake" in reply:
        raise ActionFailed(Mistake(_in_users_terms(sealed(reply["mistake"]), action)), printed)
    if "failure" in reply:
        failure = sealed(reply["failure"]) or f"{action.tool.name} stopped with an error"
        raise ActionFailed(ToolFailure(_in_users_terms(failure, action)), printed)
    return dict(reply["data"])


def _in_users_terms(message: str, action: Action) -> str:
    """Puts the user's paths into a message, since workers know files only by their fixed names."""
    paths: dict[str, str] = {}
    for name, given in action.inputs.items():
        if not isinstance(given, Product):
            paths |= dict(user_files(name, given))
    names = sorted((name for name in paths if name in message), key=len, reverse=True)
    if not names:
        return message
    return re.sub("|".join(map(re.escape, names)), lambda found: paths[found[0]], message)


_CHUNK = 1 << 17
_FOR_A_THREAD = 50
_MOST_THREADS = 4


def copy_all(files: Sequence[tuple[str | Path, str]]) -> list[Digest | None]:
    """Copies each source to its destination, and hashes the very bytes that it copies. A lost source gives None."""
    count = min(len(files) // _FOR_A_THREAD, _MOST_THREADS)
    if count < 2:
        return _copy_each(files)
    count = min(count, capacity.cores())
    parts = [files[len(files) * part // count : len(files) * (part + 1) // count] for part in range(count)]
    with ThreadPoolExecutor(count) as pool:
        copying = [pool.submit(contextvars.copy_context().run, _copy_each, part) for part in parts]
        return [digest for each in copying for digest in each.result()]


def _copy_each(files: Sequence[tuple[str | Path, str]]) -> list[Digest | None]:
    digests: list[Digest | None] = []
    for source, destination in files:
        process.raise_if_stopping()
        try:
            reading = os.open(source, os.O_RDONLY)
        except FileNotFoundError:
            digests.append(None)
            continue
        try:
            digests.append(digest_chunks(_copied(reading, destination)))
        finally:
            os.close(reading)
    return digests


def _copied(reading: int, destination: str) -> Iterator[bytes]:
    """It uses bare descriptors, since file objects cost as much as the copy of a small sample does."""
    writing = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    try:
        os.fchmod(writing, 0o755)  # A file's mode is not keyed, so all get the same.
        while chunk := os.read(reading, _CHUNK):
            yield chunk
            while chunk:
                chunk = chunk[os.write(writing, chunk) :]
    finally:
        os.close(writing)
