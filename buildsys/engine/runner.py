"""Gets an action's result: from the store, or by running its worker in a private folder."""

import json
import os
import platform
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from buildsys.engine.keys import Facts, Keys, pins_identity, user_files, worker_code
from buildsys.project.plan import Plan
from cache.digest import Digest, digest_file, digest_json
from cache.entry import Entry
from cache.locks import locked
from cache.store import Store
from toolchains.action import Action, Product, Program
from toolchains.envs import install, process
from toolchains.errors import Mistake, ToolFailure

_EVERY_WORKER = {
    "LANG": "C.UTF-8",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


class InputChanged(Exception):
    """A file no longer holds what was keyed."""


class ActionFailed(Exception):
    def __init__(self, cause: Mistake | ToolFailure, log: str = "") -> None:
        super().__init__(str(cause))
        self.cause = cause
        self.log = log

    @property
    def message(self) -> str:
        """With a failed tool's last words between the cause and the fix."""
        first, _, rest = str(self.cause).partition("\n")
        ending = process.last_lines(self.log.partition("\n")[2]) if isinstance(self.cause, ToolFailure) else ""
        return "\n".join(filter(None, (first, ending, rest)))


class Runner:
    def __init__(self, plan: Plan, keys: Keys, store: Store) -> None:
        self._plan = plan
        self._keys = keys
        self._store = store
        self._failed: dict[tuple[str, float], ActionFailed] = {}

    def result(
        self, action: Action, facts: Facts, timeout: float, announce: Callable[[str | None], None]
    ) -> tuple[Entry, bool]:
        """The entry, and whether the tool ran. `announce` gets None as the tool starts, or news of a delay."""
        with self._store.lock(facts.key, process.raise_if_stopping):
            if entry := self._store.get(facts.key):
                return entry, False
            # Not stored, but variants that share a failed action need not all wait for it to fail.
            if failure := self._failed.get((facts.key, timeout)):
                raise failure
            try:
                python = self._python(action, announce)
                announce(None)
                with self._store.workspace() as folder:
                    return self._store.put(self._execute(action, facts, python, timeout, folder)), True
            except ActionFailed as failure:
                self._failed[facts.key, timeout] = failure
                raise

    def _python(self, action: Action, announce: Callable[[str], None]) -> list[str]:
        if isinstance(action.tool, Program):
            return [sys.executable, "-S"]
        pins = self._plan.pins(action.tool)
        folder = self._plan.settings.envs_dir / f"{action.tool.name}-{digest_json(pins_identity(pins))[:16]}"
        if python := install.interpreter(folder):
            return [str(python)]
        news = f"installing {action.tool.name}, once: {len(pins.packages)} packages for Python {pins.python}"
        try:
            lock = partial(locked, on_wait=process.raise_if_stopping)
            return [str(install.install(folder, pins, lock, on_start=lambda: announce(news)))]
        except (ToolFailure, OSError) as error:
            fix = "\nFix: set MODELMAKE_ENVS_DIR to a folder with room" if isinstance(error, OSError) else ""
            cause = ToolFailure(f"{action.tool.name} could not be installed: {error}{fix}")
            raise ActionFailed(cause) from None

    def _execute(self, action: Action, facts: Facts, python: list[str], timeout: float, folder: Path) -> Entry:
        work, log = folder / "work", folder / "log"
        for name in ("work", "home", "tmp"):
            (folder / name).mkdir()
        self._stage(action, facts, work)
        for path, source in worker_code(action.worker).items():
            (folder / "code" / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / "code" / path).write_bytes(source)
        worker = action.worker
        request = json.dumps({"module": worker.module, "function": worker.function, "options": action.options})
        (folder / "request.json").write_text(request)
        log.write_text(f"# {request}\n")

        variables = {
            "PATH": os.pathsep.join([os.path.dirname(python[0]), os.defpath]),
            **_EVERY_WORKER,
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            **action.variables,
        }
        argv: list[str | Path] = [
            *python,
            "-s",
            "-B",
            folder / "code",
            folder / "request.json",
            folder / "reply.json",
        ]
        status = process.run(argv, cwd=work, env=variables, log=log, timeout=timeout)
        printed = log.read_text(errors="replace").replace(f"{work}/", "").replace(f"{folder}/", "")
        log.write_text(printed, encoding="utf-8")

        data = _reply(action, folder / "reply.json", status, timeout, printed)
        self._verify_program(action, facts)
        if lacking := [name for name in action.outputs if not (work / name).is_file()]:
            raise ActionFailed(ToolFailure(f"{action.tool.name} wrote no {lacking[0]}"), printed)
        outputs = {name: self._store.add(work / name) for name in action.outputs}
        return Entry(facts.key, outputs, data, self._store.add(log), f"{sys.platform}-{platform.machine()}")

    def _stage(self, action: Action, facts: Facts, work: Path) -> None:
        """The tool reads copies, so an edit to the originals cannot reach a result keyed on the old bytes."""
        for name, given in action.inputs.items():
            if isinstance(given, Product):
                self._store.copy_out(Digest(given.digest), work / name)
                continue
            for staged, path in user_files(name, given):
                process.raise_if_stopping()
                (work / staged).parent.mkdir(parents=True, exist_ok=True)
                try:
                    with (work / staged).open("wb") as copy:
                        digest = digest_file(self._plan.root / path, copy)
                except FileNotFoundError:
                    digest = None
                (work / staged).chmod(0o755)  # a mode is not keyed, so all get the same
                if digest != facts.files[given.label][path]:
                    self._keys.forget(path)
                    raise InputChanged(path)

    def _verify_program(self, action: Action, facts: Facts) -> None:
        # It runs where it is, so it may have been replaced meanwhile.
        if isinstance(action.tool, Program) and action.tool.files:
            for path, digest in facts.files[action.tool.files.label].items():
                if self._keys.current(path) != digest:
                    self._keys.forget(path)
                    raise InputChanged(path)


def _reply(action: Action, path: Path, status: int | None, timeout: float, printed: str) -> dict[str, Any]:
    if status != 0 or not path.is_file():
        fix = "\nFix: if it needs longer, raise timeout in its table" if status is None else ""
        name = action.tool.name
        raise ActionFailed(ToolFailure(f"{name} {process.describe_exit(status, timeout)}{fix}"), printed)
    reply = json.loads(path.read_bytes())
    if "mistake" in reply:
        raise ActionFailed(Mistake(_in_users_terms(reply["mistake"], action)), printed)
    if "failure" in reply:
        failure = reply["failure"] or f"{action.tool.name} stopped with an error"
        raise ActionFailed(ToolFailure(_in_users_terms(failure, action)), printed)
    return dict(reply["data"])


def _in_users_terms(message: str, action: Action) -> str:
    """Workers know files by their fixed names only."""
    paths: dict[str, str] = {}
    for name, given in action.inputs.items():
        if not isinstance(given, Product):
            paths |= dict(user_files(name, given))
    names = sorted((name for name in paths if name in message), key=len, reverse=True)
    if not names:
        return message
    return re.sub("|".join(map(re.escape, names)), lambda found: paths[found[0]], message)
