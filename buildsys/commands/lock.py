"""`modelmake lock` accepts the SDKs that are installed here, and the sources as they are now."""

import sys
from collections.abc import Sequence
from contextlib import closing

from buildsys.console.terminal import Terminal
from buildsys.execute import locking
from buildsys.execute.executor import Executor
from buildsys.execute.keys import Keys
from buildsys.execute.locking import write_lock
from buildsys.execute.sdks import how_to_get, show
from buildsys.execute.workspace import ActionFailed
from buildsys.project import plan
from buildsys.project.lockfile import Pin, Unlocked
from buildsys.project.problems import Problems, suggest
from toolchains.driver import declared_sdk, drivers
from toolchains.errors import Mistake
from toolchains.options import Options


def run(names: Sequence[str]) -> str:
    # A recipe's mistake must not keep an SDK from being locked.
    project = plan.load(plan.open_here(recipes=False).root, Problems())
    keys = Keys(project)
    sdks, wanted = keys.sdks, {each.name: each for each in locking.everything(project)}
    declared = [sdk.name for _, driver in drivers() for sdk in driver.sdks]
    known = [*sorted({*project.sdk_names, *filter(project.settings.sdk_path, declared)}), *wanted]
    for name in (each for each in names if each not in known and not declared_sdk(each)):
        raise Mistake(
            f'unknown SDK{" or source" * bool(wanted)} "{name}". {suggest(name, sorted({*known, *declared}))}'
        )

    entries: dict[str, dict[str, Pin]] = {}
    lines = []
    for name in names or known:
        kind = wanted[name].kind if name in wanted else "sdk"
        old = project.lock.get(kind, {}).get(name)
        new = sdks.installed(name) if kind == "sdk" else _look_up(keys, wanted[name])
        if new:
            entries.setdefault(kind, {})[name] = new
            change = "unchanged" if old == new else f"{_show(old)} -> {_show(new)}" if old else _show(new)
            lines.append(f"{name}: {change}")
        elif names:
            raise Mistake(f'the SDK "{name}" is {sdks.absence(name)}.\nFix: {how_to_get(name)}')
        else:
            lines.append(f"{name}: {sdks.absence(name)}; {f'kept {show(old)}' if old else 'still not locked'}")
    write_lock(project.root, entries, replace=True)
    keys.memo.save()
    return "\n".join(lines) or "there is nothing to lock: no SDK is named, and no recipe has hub, url or requirements"


def _show(pin: Pin) -> str:
    named = next((str(pin[key]) or "no further package" for key in ("revision", "packages") if key in pin), None)
    return named or (f"{pin['digest']} ({pin['size']} bytes)" if "size" in pin else show(pin))


def _look_up(keys: Keys, wanted: Unlocked) -> Pin:
    with closing(Terminal(sys.stderr, sys.stderr)) as terminal, closing(Executor(keys, terminal)) as executor:
        try:
            return locking.look_up(executor, "lock", wanted, Options().timeout)
        except ActionFailed as failure:
            raise failure.plain() from None
