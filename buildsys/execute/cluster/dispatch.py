"""Has a cluster's worker run an action: sends its inputs, waits, and brings the result into the local store."""

import json
import os
from collections.abc import Callable
from contextlib import suppress

from buildsys.execute.cluster.exchange import Exchange, store_of
from buildsys.execute.cluster.orders import Order, Reply, environment_of
from buildsys.execute.cluster.orders import resource as resource_of
from buildsys.execute.cluster.roster import Roster, other_release
from buildsys.execute.keys import KeyParts, Keys
from buildsys.execute.machine import Announce
from buildsys.execute.workspace import ActionFailed, InputChanged
from buildsys.project.cluster import STORE
from buildsys.project.settings import SdkTable
from cache.digest import ActionKey
from cache.entry import Blob, Entry, from_json
from cache.store import Lost
from cache.tiers import Cache, Meter
from toolchains.action import Action, sdk_of
from toolchains.envs.process import raise_if_stopping
from toolchains.errors import Mistake, ToolFailure
from toolchains.steps import fetch

_ATTEMPTS = 3
"""A worker is asked this often if files go missing from the store."""


class _Deserted(Exception):
    """Every worker that could take the order has gone."""


class Dispatcher:
    def __init__(self, keys: Keys, cache: Cache, warn: Callable[[str], None]) -> None:
        self.workers: dict[ActionKey, str] = {}
        """Where each action last started."""
        self._plan = keys.plan
        self._keys = keys
        self._cache = cache
        self._roster = Roster(keys.plan.settings.cluster, warn)
        self._build = os.urandom(8).hex()

    def close(self) -> None:
        self._roster.close()

    def slots(self) -> int:
        with suppress(Mistake, ToolFailure):
            return sum(each.slots for each in self._roster.having(None))
        return 0

    @staticmethod
    def takes(action: Action) -> bool:
        """Whether the cluster runs it. Downloads stay here, since they need this user's logins and proxies."""
        own_program = getattr(action.tool, "file", None)
        return action.shareable and not own_program and action.tool != fetch.ENVIRONMENT

    def run(self, action: Action, parts: KeyParts, timeout: float, announce: Announce, meter: Meter) -> Entry:
        order, misses = self._order(action, parts, timeout), list[str]()
        tool, sdk = sdk_of(action) or action.tool.name, sdk_of(action)
        while True:
            among = self._roster.choose(tool, sdk)
            exchange = Exchange(order.store, self._cache.store, raise_if_stopping, meter)
            self._send(order, exchange, meter)
            try:
                reply = self._perform(order, among, announce)
            except _Deserted:
                continue
            if reply.outcome == "version":
                raise other_release(reply.worker, reply.message)
            if reply.outcome == "unfit":
                self._roster.excuse(tool, reply)
                continue
            with suppress(Lost):
                if reply.outcome != "again":
                    return self._collect(reply, exchange)
            misses.append(reply.address)
            if misses.count(reply.address) == _ATTEMPTS:
                why = f"it and this machine do not see the same files in {order.store}.\nFix: check {STORE} on both"
                self._roster.excuse(tool, Reply("unfit", reply.worker, reply.address, why))

    def _order(self, action: Action, parts: KeyParts, timeout: float) -> Order:
        plan, environment, name = self._plan, environment_of(action), sdk_of(action)
        files, sdk = {}, None
        for path, digest in (each for by_path in parts.files.values() for each in by_path.items()):
            try:
                files[path] = Blob(digest, (plan.root / path).stat().st_size)
            except FileNotFoundError:
                raise InputChanged(path) from None
        if name:
            stated = plan.settings.sdks.get(name) or SdkTable()
            sdk = {"pin": self._keys.sdks.pin(name), "ignore": stated.ignore, "env": stated.env}
        pins, code = plan.pins(environment) if environment else None, self._keys.code.files(action.worker)
        return Order(self._build, action, parts.key, code, files, pins, sdk, timeout, store_of(plan.settings))

    def _send(self, order: Order, exchange: Exchange, meter: Meter) -> None:
        paths = {blob: path for path, blob in order.files.items()}
        if changed := exchange.send({blob: self._plan.root / path for blob, path in paths.items()}):
            raise InputChanged(paths[changed[0]])
        with self._cache.store.workspace() as folder:
            products = {blob: folder / blob.digest for blob in exchange.lacking(order.products)}
            self._cache.copy_out(products.items(), meter)  # Some may be only in the team's remote.
            exchange.send(products)

    def _perform(self, order: Order, among: list[str] | None, announce: Announce) -> Reply:
        sdk = sdk_of(order.action)

        def hear(worker: str, delay: str | None) -> None:
            self.workers[order.key] = worker
            announce(delay and f"{worker} is {delay}")

        def watch() -> None:
            if not any(among is None or each.address in among for each in self._roster.having(sdk)):
                raise _Deserted

        text = self._roster.connection().perform(order.encode(), sdk and resource_of(sdk), among, hear, watch)
        return Reply(**json.loads(text))

    def _collect(self, reply: Reply, exchange: Exchange) -> Entry:
        """Fetches all of the result's files, so that the local cache holds what a local build would have left."""
        with self._cache.store.workspace() as folder:
            if reply.log:
                exchange.copy_out([(Blob(**reply.log), folder / "log")])
                first, newline, rest = reply.message.partition("\n")
                kind = Mistake if reply.outcome == "mistake" else ToolFailure
                cause = kind(f"{first}\nIt ran on the worker {reply.worker}.{newline}{rest}")
                raise ActionFailed(cause, (folder / "log").read_text(encoding="utf-8"))
            entry = from_json(reply.entry)
            exchange.copy_out((blob, folder / blob.digest) for blob in set(entry.blobs))
            return entry
