"""Carries out an order on a worker, which has settings of its own and no project."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from buildsys.execute.cluster.exchange import Exchange, StoreTrouble
from buildsys.execute.cluster.orders import Order, OtherVersion, Reply, environment_of, release
from buildsys.execute.executor import close_store
from buildsys.execute.keys import user_files
from buildsys.execute.machine import Announce, Machine
from buildsys.execute.sdks import Sdks, show
from buildsys.execute.workspace import ActionFailed, Workspace
from buildsys.project import lockfile, plan
from buildsys.project.cluster import STORE
from buildsys.project.plan import Plan
from buildsys.project.settings import SdkTable
from cache.entry import Blob
from cache.ledger import Ledger
from cache.memo import DigestMemo
from cache.store import Lost, Store
from toolchains.action import Product, sdk_of
from toolchains.envs import process
from toolchains.errors import Interrupted, Mistake, ToolFailure

_BUILDS_REMEMBERED = 16
_sdks: dict[tuple[str, str], Sdks] = {}
"""The SDKs by build and name. As in a local build, an SDK behind a prefix is read once in a run."""


@cache
def own_plan() -> Plan:
    return plan.open_here(recipes=False)


@cache
def _memo() -> DigestMemo:
    return DigestMemo(Ledger(None))


def fulfil(text: str, worker: str, address: str, announce: Announce, unwanted: Callable[[], bool]) -> Reply:
    """Stops its tool as soon as `unwanted` is true."""
    reply = partial(Reply, worker=worker, address=address)

    def on_wait() -> None:
        if unwanted():
            raise Interrupted

    try:
        with process.stopping_when(unwanted):
            return reply(**_carry_out(Order.decode(text), announce, on_wait))
    except OtherVersion:
        return reply("version", message=release())
    except (Interrupted, Lost):
        return reply("again")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return reply("unfit", message=f"{where}{error.strerror or error}.\nFix: check its disk and its permissions")
    # The worker's settings, its SDK, an install or the store is at fault, and not the tool.
    except (Mistake, ToolFailure) as error:
        return reply("unfit", message=str(error))


def _plan_for(order: Order) -> Plan:
    """This machine's folders and SDK paths, with the project's pins and lock."""
    own, environment, name = own_plan(), environment_of(order.action), sdk_of(order.action)
    pins = {environment.name: order.pins} if environment and order.pins else {}
    if not (name and order.sdk):
        return replace(own, own_pins=pins)
    here = own.settings.sdks.get(name) or SdkTable()
    table = here.model_copy(update={"ignore": order.sdk["ignore"], "env": [*order.sdk["env"], *here.env]})
    settings = replace(own.settings, sdks={name: table})
    return replace(own, settings=settings, own_pins=pins, lock={"sdk": {name: order.sdk["pin"]}})


def _checked_sdks(order: Order, here: Plan) -> Sdks:
    sdks, name = Sdks(here, _memo()), sdk_of(order.action)
    if not (name and order.sdk):
        return sdks
    if known := _sdks.get((order.build, name)):
        return known
    found = sdks.unchecked(name)
    if found and found["digest"] != order.sdk["pin"]["digest"]:
        raise Mistake(
            f'its SDK "{name}" is {show(found)}, but {lockfile.FILE} has {show(order.sdk["pin"])}.\n'
            "Fix: install the locked one there, or run `modelmake lock` there and commit the file"
        )
    if len(_sdks) >= _BUILDS_REMEMBERED:
        _sdks.clear()
    return _sdks.setdefault((order.build, name), sdks)


def _carry_out(order: Order, announce: Announce, on_wait: Callable[[], None]) -> dict[str, Any]:
    here = _plan_for(order)
    address = here.settings.cluster.store or order.store
    if "://" not in address.location and not os.path.isdir(address.location):
        raise Mistake(f"it has no folder {address}.\nFix: mount the cluster's store, or set {STORE} to where it is")
    with ExitStack() as stack:
        store = Store(here.settings.cache_dir)
        stack.callback(close_store, here, store)
        machine = Machine(here, _checked_sdks(order, here), store)
        stack.callback(machine.close)
        exchange = Exchange(address, store, on_wait)

        def send(*blobs: Blob) -> None:
            if exchange.send({blob: store.blob_path(blob) for blob in blobs}):
                raise StoreTrouble(address, "was not sent a result, which this worker's cache had lost")

        stage = partial(_stage, order, exchange, store)
        try:
            entry = machine.run(order.action, order.key, order.code, stage, order.timeout, announce)
        except ActionFailed as failed:
            on_wait()  # A signal that stops this worker may have reached the tool first.
            with store.workspace() as folder:
                (folder / "log").write_text(failed.log, encoding="utf-8")
                send(log := store.add(folder / "log"))
            outcome = "mistake" if isinstance(failed.cause, Mistake) else "failure"
            return {"outcome": outcome, "message": str(failed), "log": vars(log)}
        send(*entry.blobs)
        return {"outcome": "done", "entry": entry.to_json()}


def _stage(order: Order, exchange: Exchange, store: Store, workspace: Workspace) -> None:
    digests: dict[str, dict[str, Any]] = {}
    for name, given in order.action.inputs.items():
        if not isinstance(given, Product):
            by_path = {path: order.files[path].digest for _, path in user_files(name, given)}
            digests.setdefault(given.label, {}).update(by_path)
    with store.workspace() as folder:

        def locate(path: str) -> Path:
            return folder / order.files[path].digest

        exchange.copy_out((blob, folder / blob.digest) for blob in set(order.files.values()))
        workspace.stage(locate, digests, exchange.copy_out)
