"""The identity of SDKs that users install. It comes from the lock, so a machine without the SDK keys alike."""

import fnmatch
import os
import posixpath
import threading
from pathlib import Path

from buildsys.engine.state import FOLDER
from buildsys.project import lockfile
from buildsys.project.lockfile import Pin
from buildsys.project.plan import Plan
from buildsys.project.settings import sdk_variable
from cache.digest import digest_json
from cache.memo import DigestMemo
from toolchains.errors import Mistake
from toolchains.samples.select import Selection, select


def show(pin: Pin) -> str:
    return f"{pin['digest']} ({pin.get('files', '?')} files)"


class Sdks:
    def __init__(self, plan: Plan, memo: DigestMemo) -> None:
        self.unlocked: dict[str, Pin] = {}
        """Those that this run used, and that the lock lacks."""
        self._plan = plan
        self._memo = memo
        self._seen: dict[str, Pin | None] = {}
        self._hashing = threading.Lock()

    def installed(self, name: str) -> Pin | None:
        """What its files are now, or None if it is not on this machine."""
        top = self._folder(name)
        if not top:
            return None
        stated = self._plan.settings.sdks.get(name)
        ignored = [each for pattern in (stated and stated.ignore) or () for each in (pattern, f"{pattern}/*")]
        digests = {}
        for path in select(top.parent, Selection(f"sdk {name}", (top.name,), hidden=True)):
            inner, file = posixpath.relpath(path, top.name), os.path.join(top.parent, path)
            if os.path.isfile(file) and not any(fnmatch.fnmatchcase(inner, each) for each in ignored):
                try:
                    digests[inner] = self._memo.digest(file)
                except OSError as error:
                    raise Mistake(f"{file} cannot be read: {error.strerror}.\nFix: check its permissions") from None
        if not digests:
            raise Mistake(
                f'ignore leaves no file of the SDK "{name}".\nFix: narrow it, in [sdk.{name}] of modelmake.toml'
            )
        return {"digest": digest_json(digests), "files": len(digests)}

    def identity(self, name: str) -> str:
        with self._hashing:
            if name not in self._seen:
                self._seen[name] = self.installed(name)
        found, pinned = self._seen[name], self._plan.lock.get("sdk", {}).get(name)
        if found and pinned and found["digest"] != pinned["digest"]:
            raise Mistake(
                f'the SDK "{name}" in {self._folder(name)} is {show(found)}, but {lockfile.FILE} has {show(pinned)}.\n'
                "Fix: install the locked one, or run `modelmake lock` to accept this one"
            )
        if not (known := pinned or found):
            raise self._missing(name, f"{lockfile.FILE} does not know it")
        if not pinned:
            self.unlocked[name] = known
        return str(known["digest"])

    def location(self, name: str) -> Path:
        """For a tool that must run."""
        if not (folder := self._folder(name)):
            raise self._missing(name, "its tool has to run", ", or have a machine that has it build and push")
        return folder

    def verify(self, name: str) -> None:
        """It runs where it is, so it may change under us."""
        if self.installed(name) != self._seen[name]:
            raise Mistake(
                f'the SDK "{name}" changed during the build, so its result was not kept.\nFix: build again. If it '
                f"writes into its own folder, list those files under ignore in [sdk.{name}] of modelmake.toml"
            )

    def absence(self, name: str) -> str:
        stated = self._plan.settings.sdk_path(name)
        return f"not installed in {stated}" if stated else "not installed here"

    def record(self, pins: dict[str, Pin], replace: bool) -> None:
        lockfile.update(self._plan.root, self._plan.root / FOLDER / "locks" / "lockfile", "sdk", pins, replace)

    def _folder(self, name: str) -> Path | None:
        stated = self._plan.settings.sdk_path(name)
        path = Path(os.path.abspath(self._plan.root / stated)) if stated else None
        # An empty folder is a mount point with nothing mounted.
        return path if path and os.path.exists(path) and (path.is_file() or any(path.glob("*"))) else None

    def _missing(self, name: str, and_also: str, other_fix: str = "") -> Mistake:
        return Mistake(
            f'the SDK "{name}" is {self.absence(name)}, and {and_also}.\n'
            f"Fix: install it and set {sdk_variable(name)} to its folder{other_fix}"
        )
