"""Everything that can change an action's result, and the key made of it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from buildsys.execute.sdks import Sdks
from buildsys.execute.worker_code import WorkerCode
from buildsys.project.layout import open_ledger
from buildsys.project.plan import Plan
from cache.digest import ActionKey, Digest, digest_json
from cache.memo import DigestMemo
from toolchains.action import Action, File, Folder, Input, Packed, Product, Program
from toolchains.envs.pins import Pins
from toolchains.errors import Mistake

_FORMAT = 1
"""Raise it when a result would differ for a reason that no key shows, such as a worker's variables."""


@dataclass(frozen=True)
class KeyParts:
    """The first five fields make the key. The others say the same in the user's terms, to explain a rerun."""

    tool: Mapping[str, Any]
    worker: Digest
    options: Mapping[str, Any]
    inputs: Mapping[str, Any]
    outputs: tuple[str, ...]
    files: Mapping[str, Mapping[str, Digest]]
    """The digest of each of the user's files, by its label and its path."""
    products: Mapping[str, str]
    """The name of the action that made each input."""

    @cached_property
    def key(self) -> ActionKey:
        keyed = [_FORMAT, self.tool, self.worker, self.options, self.inputs, sorted(self.outputs)]
        return ActionKey(digest_json(keyed))

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


def pins_identity(pins: Pins) -> dict[str, Any]:
    return {"python": pins.python, "packages": list(pins.packages)} | (
        {"conda": list(pins.conda)} if pins.conda else {}
    )


def user_files(name: str, given: File | Folder) -> list[tuple[str, str]]:
    """Each file's path in the worker's folder, and in the project."""
    return [(name, given.path)] if isinstance(given, File) else [(f"{name}/{a}", b) for a, b in given.files]


class Keys:
    """A file is hashed once a run, so that all its stages agree on what the file holds."""

    def __init__(self, plan: Plan, memo: DigestMemo | None = None) -> None:
        self.plan = plan
        self.memo = memo or DigestMemo(open_ledger(plan.root))
        self.code = WorkerCode(self.memo.ledger, plan.settings.envs_dir)
        self.sdks = Sdks(plan, self.memo)
        self.changed: set[str] = set()
        """The files that were found to have changed after this run had keyed them."""
        self._digests: dict[str, Digest] = {}
        self._folders: dict[Folder, tuple[dict[str, Digest], dict[str, Digest]]] = {}
        """The digests of each folder's files, by path and by name. Many recipes may share thousands of samples."""

    def parts(self, action: Action) -> KeyParts:
        files: dict[str, dict[str, Digest]] = {}

        def digests(given: Input) -> Any:
            if isinstance(given, Product):
                return ["packed", given.digest] if isinstance(given, Packed) else given.digest
            if isinstance(given, File):
                digest = files.setdefault(given.label, {})[given.path] = self._digest(given.path)
                return digest
            if not (known := self._folders.get(given)):
                by_path = {path: self._digest(path) for _, path in given.files}
                known = self._folders[given] = by_path, {name: by_path[path] for name, path in given.files}
            files.setdefault(given.label, {}).update(known[0])
            return known[1]

        if isinstance(action.tool, Program):
            file, sdk = action.tool.file, action.tool.sdk
            tool = {"program": action.tool.name, "file": file and digests(file), "sdk": sdk and self.sdks.identity(sdk)}
            if action.tool.environment:
                tool["environment"] = digest_json(pins_identity(self.plan.pins(action.tool.environment)))
        else:
            tool = pins_identity(self.plan.pins(action.tool))
        inputs = {name: digests(given) for name, given in action.inputs.items()}
        products = {name: given.action for name, given in action.inputs.items() if isinstance(given, Product)}
        return KeyParts(
            tool, self.code.identity(action.worker), action.options, inputs, action.outputs, files, products
        )

    def current(self, path: str) -> Digest | None:
        """What the file holds now, or None if it cannot be read."""
        return self.memo.current(self.plan.root, path)

    def keyed(self, path: str) -> Digest | None:
        """What this run has taken the file to hold."""
        return self._digests.get(path) or self.current(path)

    def forget(self, path: str) -> None:
        self.changed.add(path)
        self._digests.pop(path, None)
        self._folders.clear()
        self.memo.forget(os.path.join(self.plan.root, path))

    def _digest(self, path: str) -> Digest:
        digest = self._digests.get(path)
        if digest is None:
            try:
                digest = self._digests[path] = self.memo.digest(os.path.join(self.plan.root, path))
            except OSError as error:
                raise Mistake(f"{path} cannot be read: {error.strerror}.\nFix: restore or remove it") from None
        return digest
