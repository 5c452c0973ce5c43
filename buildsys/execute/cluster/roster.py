"""Knows which of a cluster's workers may take an action. Dask would wait for ever for one that does not exist."""

import importlib.util
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from buildsys.execute.cluster.orders import Reply, release, resource
from buildsys.project.cluster import SCHEDULER, ClusterSettings, scheduler_address
from buildsys.project.settings import sdk_variable
from toolchains.envs.process import raise_if_stopping
from toolchains.errors import Mistake, ToolFailure

if TYPE_CHECKING:
    from buildsys.execute.cluster.connection import Connection, Member

_SECONDS_TO_RETURN = 5
"""A lost worker gets this long to return, since its nanny or its service may start it again."""


def require_dask() -> None:
    if not all(map(importlib.util.find_spec, ("distributed", "cryptography"))):
        raise Mistake(
            "a cluster needs Dask and cryptography, which are not both installed.\n"
            f"Fix: pip install 'modelmake[dask]'. {SCHEDULER}=off builds on this machine"
        )


def chosen_scheduler(cluster: ClusterSettings, given: str | None, *listening: str) -> str:
    """The address that a command was given, or else that of the settings, once it is safe to use."""
    try:
        address = cluster.scheduler if given is None else scheduler_address(given)
    except ValueError as error:
        raise Mistake(f'"{given}" {error}') from None
    if not address:
        raise Mistake(f"there is no scheduler.\nFix: give its address, as HOST or HOST:PORT, or set {SCHEDULER}")
    if fault := cluster.exposure(address, *listening):
        raise Mistake(fault)
    require_dask()
    return address


def other_release(worker: str, theirs: str | None) -> Mistake:
    has = "another copy of modelmake" if theirs == release() else f"modelmake {theirs}" if theirs else "no modelmake"
    return Mistake(
        f"the worker {worker} has {has}, and this is {release()}.\n"
        "Fix: install this machine's modelmake[dask] there, and start it again"
    )


class Roster:
    """Each run has its own. It connects when it is first asked, and tries only once."""

    def __init__(self, cluster: ClusterSettings, warn: Callable[[str], None]) -> None:
        self._scheduler = cluster.scheduler
        self._certificates = cluster.certificates
        self._warn = warn
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._fault: Mistake | ToolFailure | None = None
        self._unfit: dict[str, dict[str, str]] = {}
        """Why a worker cannot run a tool, by the tool and the worker's address."""
        self._warned: set[str] = set()
        self._seen: dict[str | None, float] = {}
        """When a worker was last seen with each SDK."""

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def connection(self) -> "Connection":
        with self._lock:
            if not (self._connection or self._fault):
                try:
                    self._connect()
                except (Mistake, ToolFailure) as fault:
                    self._fault = fault
        if self._fault:
            raise self._fault
        assert self._connection
        return self._connection

    def _connect(self) -> None:
        require_dask()
        from buildsys.execute.cluster.connection import Connection
        from buildsys.execute.cluster.tls import security

        self._connection = Connection(self._scheduler, security(self._scheduler, self._certificates, "client"))
        names = {each.address: each.name for each in self._connection.members()}
        for address, theirs in self._connection.releases().items():
            if theirs != release():
                raise other_release(names.get(address, address), theirs)

    def having(self, sdk: str | None) -> list["Member"]:
        members = [each for each in self.connection().members() if not sdk or resource(sdk) in each.resources]
        if members:
            self._seen[sdk] = time.monotonic()
        return members

    def choose(self, tool: str, sdk: str | None) -> list[str] | None:
        """The addresses of the workers that may run it, or None for any that has the SDK. Raises if none can."""
        while not (members := self.having(sdk)):
            if sdk not in self._seen or time.monotonic() - self._seen[sdk] > _SECONDS_TO_RETURN:
                raise self._nobody(sdk)
            raise_if_stopping()
            time.sleep(0.1)
        unfit = self._unfit.get(tool, {})
        reasons = [unfit[each.address] for each in members if each.address in unfit]
        if len(reasons) == len(members):
            raise ToolFailure(reasons[0])
        with self._lock:
            for reason in set(reasons) - self._warned:
                self._warned.add(reason)
                self._warn(f"{reason}\nGoing on with the other workers")
        return [each.address for each in members if each.address not in unfit] if reasons else None

    def excuse(self, tool: str, reply: Reply) -> None:
        self._unfit.setdefault(tool, {})[reply.address] = f"the worker {reply.worker} cannot be used: {reply.message}"

    def _nobody(self, sdk: str | None) -> Mistake | ToolFailure:
        start, here = f"`modelmake worker {self._scheduler}`", f"{SCHEDULER}=off builds on this machine"
        kind, left = (ToolFailure, " left") if sdk in self._seen else (Mistake, "")
        if not sdk:
            return kind(f"the cluster {self._scheduler} has no worker{left}.\nFix: start one with {start}. {here}")
        return kind(
            f'no worker{left} has the SDK "{sdk}" (the Dask resource {resource(sdk)}).\n'
            f"Fix: where it is installed, set {sdk_variable(sdk)} and run {start}. {here}"
        )
