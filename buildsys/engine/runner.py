"""Gets an action's result: from a cache, or by running its tool."""

import json
import os
import platform
import posixpath
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from buildsys.engine.caching import close_cache, open_cache
from buildsys.engine.environments import Environments
from buildsys.engine.events import Listener
from buildsys.engine.keys import Facts, Keys
from buildsys.engine.sdks import Sdks
from buildsys.engine.workspace import ActionFailed, InputChanged, Workspace
from buildsys.project.plan import Plan
from cache.entry import Entry
from cache.tiers import Meter, no_meter
from toolchains.action import Action, Program
from toolchains.envs import process, sdk
from toolchains.errors import Mistake, ToolFailure

_FOR_PREFIXES = ("PATH", "HOME", "XDG_RUNTIME_DIR", "DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST")
"""What a container's runner needs to find its engine and its images."""


class Got(NamedTuple):
    entry: Entry
    outcome: str
    """ran, cached or fetched."""
    differed: list[str] | None = None
    """For a forced action that had a stored result: the outputs that came out otherwise."""


class Runner:
    def __init__(self, plan: Plan, keys: Keys, sdks: Sdks, listener: Listener, force: bool = False) -> None:
        self.cache = open_cache(plan, listener.warn)
        self._environments = Environments(plan)
        self._plan = plan
        self._keys = keys
        self._sdks = sdks
        self._listener = listener
        self.force = force
        self._settled: set[str] = set()
        """Keys that this run has already forced or pushed."""
        self._failed: dict[tuple[str, float], ActionFailed] = {}

    def close(self) -> None:
        self._environments.close()
        close_cache(self._plan, self.cache)

    def has(self, action: Action, facts: Facts) -> bool:
        with self.cache.store.lock(facts.key, process.raise_if_stopping):
            return self.cache.get(facts.key, action.shareable) is not None

    def result(
        self, task: str, action: Action, facts: Facts, timeout: float, announce: Callable[[str | None], None]
    ) -> Got:
        """`announce` gets None as the tool starts, or news of a delay."""
        key, meter = facts.key, partial(self._listener.transfer, task)
        with self.cache.store.lock(key, process.raise_if_stopping):
            stored, fetched = self.cache.get(key, action.shareable) or (None, False)
            unfit = stored is not None and stored.outputs.keys() != set(action.outputs)
            if stored and not unfit and (key in self._settled or not self.force):
                if not fetched and key not in self._settled:
                    stored = self.cache.share(stored, meter)
                self._settled.add(key)
                return Got(stored, "fetched" if fetched else "cached")
            # Not stored, but variants that share a failed action need not all wait for it to fail.
            if failure := self._failed.get((key, timeout)):
                raise failure
            try:
                entry = self.execute(action, facts, timeout, announce, meter)
            except InputChanged as path:
                self._keys.forget(str(path))
                raise
            except (ActionFailed, Mistake, ToolFailure) as error:
                failure = self._failed[key, timeout] = error if isinstance(error, ActionFailed) else ActionFailed(error)
                raise failure from None
            self._settled.add(key)
            differed = entry.differences(stored) if stored and self.force else None
            return Got(self.cache.put(entry, meter, replace=self.force or unfit), "ran", differed)

    def execute(
        self,
        action: Action,
        facts: Facts,
        timeout: float,
        announce: Callable[[str | None], None],
        meter: Meter = no_meter,
    ) -> Entry:
        """Runs the tool. Its files go into the store, and its entry nowhere."""
        store, tool, variables = self.cache.store, action.tool, dict(action.variables)
        if os.name != "posix":
            raise Mistake("no cache has this result, and tools do not run on Windows.\nFix: build in WSL")
        described = self._describe_sdk(tool.sdk, tool, announce) if isinstance(tool, Program) and tool.sdk else None
        with store.workspace() as folder:
            workspace = Workspace(folder, action)
            if described:
                (folder / sdk.DESCRIPTION).write_text(json.dumps(described), encoding="utf-8")
                variables |= self._sdk_variables(described, variables)
            workspace.stage(self._plan.root, facts, partial(self.cache.copy_out, meter=meter))
            python = (
                [sys.executable, "-S"]
                if isinstance(tool, Program)
                else [str(self._environments.python(tool, announce))]
            )
            announce(None)
            data = workspace.execute(python, variables, timeout)
            if isinstance(tool, Program):
                self._verify(tool, facts)
            outputs = {name: store.add(workspace.work / name) for name in action.outputs}
            host = f"{sys.platform}-{platform.machine()}"
            return Entry(facts.key, outputs, data, store.add(workspace.log), host, action.private, action.shareable)

    def _describe_sdk(self, name: str, tool: Program, announce: Callable[[str], None]) -> dict[str, Any]:
        """As `toolchains.envs.sdk` reads it. A wheel is installed now."""
        install, found = self._sdks.ready(name)
        folder, python = found.prefix or found.top, install.path if install.kind == "Python" else None
        files = [posixpath.normpath(f"{found.top}/{inner}") for inner in found.digests]
        if install.kind == "wheel":
            python = str(
                self._environments.python_with(install.path, self._sdks.identity(name), tool.environment, announce)
            )
            folder = str(Path(python).parents[1])
            files = list(map(str, Path(folder).glob("lib/*/site-packages/*/bin/*")))
        if python:
            scripts = [Path(folder, "bin", tool.name)] if install.command else Path(folder).glob("bin/*")
            files += map(str, scripts)
        return {"name": name, "folder": folder, "python": python, "files": files, "command": install.command}

    def _sdk_variables(self, described: Mapping[str, Any], given: Mapping[str, str]) -> dict[str, str]:
        stated, folder = self._plan.settings.sdks.get(described["name"]), described["folder"]
        names = (*(stated.env if stated else ()), *(_FOR_PREFIXES if described["command"] else ()))
        path = {"PATH": os.pathsep.join([f"{folder}/bin", folder, given.get("PATH", os.defpath)])}
        return path | {name: os.environ[name] for name in names if name in os.environ} | {"MODELMAKE_SDK": folder}

    def _verify(self, tool: Program, facts: Facts) -> None:
        # It runs where it is, so it may have been replaced meanwhile.
        if tool.sdk:
            self._sdks.verify(tool.sdk)
        if tool.file and self._keys.current(tool.file.path) != facts.files[tool.file.label][tool.file.path]:
            raise InputChanged(tool.file.path)
