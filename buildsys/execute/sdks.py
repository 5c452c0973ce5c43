"""Identifies the SDKs that users install. The identity comes from the lock, so a machine without the SDK gets the same
keys."""

import threading

from buildsys.execute import sdk_files
from buildsys.execute.sdk_files import Contents, Install
from buildsys.project import lockfile
from buildsys.project.lockfile import Pin
from buildsys.project.plan import Plan
from buildsys.project.settings import sdk_variable
from cache.digest import digest_json
from cache.memo import DigestMemo
from toolchains.errors import Mistake
from toolchains.registry import declared_sdk


def show(pin: Pin) -> str:
    return f"{pin['digest']} ({pin.get('files', '?')} files)"


def _pin(contents: Contents) -> Pin:
    return {"digest": digest_json(contents.digests), "files": len(contents.digests)}


def how_to_get(name: str) -> str:
    declared = declared_sdk(name)
    forms = "its wheel, or a Python that has it" if declared and declared.environment else "its folder"
    source = f"get it {declared.where}," if declared else "install it"
    return f"{source} and set {sdk_variable(name)}, or path in [sdk.{name}] of modelmake.toml, to {forms}"


class Sdks:
    def __init__(self, plan: Plan, memo: DigestMemo) -> None:
        self._plan = plan
        self._memo = memo
        self._seen: dict[str, tuple[Install, Contents] | None] = {}
        self._identities: dict[str, str] = {}
        self._hashing = threading.RLock()

    def installed(self, name: str) -> Pin | None:
        """What its files are now, or None if it is not on this machine."""
        install = sdk_files.locate(self._plan, name)
        return _pin(self._contents(install)) if install else None

    def identity(self, name: str) -> str:
        """An SDK behind a command prefix is taken at the lock's word until it has to run, since a look starts a
        process."""
        with self._hashing:
            if name not in self._identities:
                pinned, install = self._pinned(name), sdk_files.locate(self._plan, name)
                found = self._checked(name) if install and not (pinned and install.command) else None
                if not (known := pinned or (found and _pin(found[1]))):
                    there = "; or run `modelmake lock` on a worker that has it, and commit the file"
                    other_fix = there if self._plan.settings.cluster.scheduler else ""
                    raise self._missing(name, f"{lockfile.FILE} does not know it", other_fix)
                if not pinned:
                    self._plan.newly_locked.setdefault("sdk", {})[name] = known
                self._identities[name] = str(known["digest"])
            return self._identities[name]

    def pin(self, name: str) -> Pin:
        """What the lock has, or is about to get."""
        self.identity(name)
        return self._pinned(name) or self._plan.newly_locked["sdk"][name]

    def unchecked(self, name: str) -> Pin | None:
        """What `ready` will hold to the lock, or None if it is not on this machine."""
        found = self._read(name)
        return _pin(found[1]) if found else None

    def ready(self, name: str) -> tuple[Install, Contents]:
        """Gives an SDK whose tool must run now, or raises Mistake."""
        if not (found := self._checked(name)):
            raise self._missing(name, "its tool has to run", "; or have a machine that has it build and push")
        return found

    def verify(self, name: str) -> None:
        """Checks that the SDK has not changed while its tool ran."""
        install, before = self.ready(name)
        if not install.command and self.installed(name) != _pin(before):
            raise Mistake(
                f'the SDK "{name}" changed during the build, so its result was not kept.\nFix: build again. If it '
                f"writes into its own folder, list those files under ignore in [sdk.{name}] of modelmake.toml"
            )

    def absence(self, name: str) -> str:
        stated, command = self._plan.settings.sdk_path(name), self._plan.settings.sdk_command(name)
        if command:
            return f"behind {command[0]}, which is not installed" if stated else "given a command, but no path"
        return f"not installed in {stated}" if stated else "not installed here"

    def _pinned(self, name: str) -> Pin | None:
        return self._plan.lock.get("sdk", {}).get(name)

    def _read(self, name: str) -> tuple[Install, Contents] | None:
        """Reads the SDK's files, once in a run."""
        with self._hashing:
            if name not in self._seen:
                install = sdk_files.locate(self._plan, name)
                self._seen[name] = (install, self._contents(install)) if install else None
            return self._seen[name]

    def _checked(self, name: str) -> tuple[Install, Contents] | None:
        """Reads the SDK's files, and raises Mistake if they are not the locked ones."""
        found, pinned = self._read(name), self._pinned(name)
        if found and pinned and (now := _pin(found[1]))["digest"] != pinned["digest"]:
            raise Mistake(
                f'the SDK "{name}" in {found[0]} is {show(now)}, but {lockfile.FILE} has {show(pinned)}.\n'
                "Fix: install the locked one, or run `modelmake lock` to accept this one"
            )
        return found

    def _contents(self, install: Install) -> Contents:
        name, stated = install.name, self._plan.settings.sdks.get(install.name)
        found = sdk_files.contents(install, (stated and stated.ignore) or (), self._memo.digest)
        if found.digests:
            return found
        if install.kind == "Python":
            raise Mistake(
                f'the SDK "{name}" is not among the packages of {install}.\nFix: install it there, or name its wheel'
            )
        raise Mistake(f'ignore leaves no file of the SDK "{name}".\nFix: narrow it, in [sdk.{name}] of modelmake.toml')

    def _missing(self, name: str, and_also: str, other_fix: str = "") -> Mistake:
        return Mistake(f'the SDK "{name}" is {self.absence(name)}, and {and_also}.\nFix: {how_to_get(name)}{other_fix}')
