"""Finds out what to lock, such as a repository's revision or a URL's digest, and adds it to `modelmake.lock`."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from buildsys.execute.environments import needed_by
from buildsys.execute.executor import Executor
from buildsys.project import lockfile
from buildsys.project.layout import FOLDER, in_ci
from buildsys.project.lockfile import Pin, Unlocked, hub_key, may_move, requirements_key
from buildsys.project.plan import Plan
from cache.digest import digest_json
from cache.entry import Entry
from cache.locks import locked
from toolchains.action import Action
from toolchains.driver import Origin
from toolchains.envs import install, process
from toolchains.envs.pins import Environment, package_name
from toolchains.errors import Mistake, ToolFailure
from toolchains.steps import fetch


def everything(plan: Plan) -> Iterator[Unlocked]:
    """All that the recipes need to have locked, whether or not it is locked yet."""
    for planned in plan.variants:
        if may_move(origin := planned.variant.origin):
            yield Unlocked(origin.kind, hub_key(origin) if origin.kind == "hub" else origin.name, origin)
        for environment in (each for each in needed_by(planned) if each.extra):
            yield Unlocked("requirements", requirements_key(environment), environment)


def add(executor: Executor, task: str, missing: Unlocked, timeout: float) -> None:
    """Pins what is missing for the rest of this run, unless another task just has."""
    plan, listener = executor.keys.plan, executor.listener
    with executor.cache.store.lock(digest_json([missing.kind, missing.name]), process.raise_if_stopping):
        if missing.name not in plan.newly_locked.get(missing.kind, {}):
            try:
                pin = look_up(executor, task, missing, timeout)
            finally:
                listener.idle(task)
            plan.newly_locked.setdefault(missing.kind, {})[missing.name] = pin


def look_up(executor: Executor, task: str, missing: Unlocked, timeout: float) -> Pin:
    """Asks the network, whatever is cached."""
    keys, say = executor.keys, partial(executor.listener.working, task)

    def ask(action: Action, doing: str) -> Entry:
        parts = keys.parts(action)
        return executor.execute(action, parts, timeout, lambda delay: say(delay or f"{doing} {missing.name}"))

    what: Origin | Environment = missing.what
    if isinstance(what, Environment):
        say(f"resolving {', '.join(what.extra)}")
        return {"packages": ", ".join(_resolved(keys.plan, what))}
    if what.kind == "hub":
        action = fetch.hub_action("resolve", {"repository": what.name, "revision": what.revision or "main"})
        return {"revision": ask(action, "looking up").data["revision"]}
    entry = ask(fetch.url_action(what.name, None), "downloading")
    file = entry.outputs["file"]
    # It is what the download of that digest would give, so it is stored as that.
    key = keys.parts(fetch.url_action(what.name, file.digest)).key
    with executor.cache.store.lock(key, process.raise_if_stopping):
        executor.cache.put(replace(entry, key=key))
    return {"digest": file.digest, "size": file.size}


def _resolved(plan: Plan, environment: Environment) -> list[str]:
    """The packages that the requirements add to the environment's own."""
    own = plan.pins(replace(environment, extra=()))
    os.makedirs(plan.settings.envs_dir, exist_ok=True)
    try:
        lock = partial(locked, on_wait=process.raise_if_stopping)
        found = install.resolve(own.python, environment.extra, plan.settings.envs_dir, lock, own.packages)
    except ToolFailure as failure:
        raise Mistake(
            f"the requirements {', '.join(environment.extra)} cannot be resolved: {failure}\n"
            f"Fix: check their names. To change a package of ours, use `modelmake pin {environment.name}`"
        ) from None
    return [line for line in found.packages if package_name(line) not in own.versions]


def write_lock(root: Path, entries: lockfile.Lock, replace: bool) -> None:
    lockfile.update(root, root / FOLDER / "locks" / "lockfile", entries, replace)


def lock_what_is_new(plan: Plan, say: Callable[[str], None], warn: Callable[[str], None]) -> None:
    if not (new := ", ".join(name for pins in plan.newly_locked.values() for name in pins)):
        return
    if not in_ci():
        write_lock(plan.root, plan.newly_locked, replace=False)
        say(f"added {new} to {lockfile.FILE}; commit it")
    elif "sdk" in plan.newly_locked:
        warn(
            f"{lockfile.FILE} lacks {new}, so a machine without that SDK cannot use these results.\n"
            "Fix: run `modelmake lock` where it is installed, and commit the file"
        )
    else:
        warn(
            f"{lockfile.FILE} lacks {new}, so the next build may get another.\n"
            "Fix: run `modelmake lock`, and commit the file"
        )
