"""A build's side of Dask. Every call is bounded, and gives way to Ctrl-C."""

import asyncio
import logging
import math
import operator
import os
import pkgutil
import queue
import threading
import time
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any, TypeVar

from dask.task_spec import Task
from distributed import Client, KilledWorker, Security
from distributed.comm.core import connect
from distributed.versions import VersionMismatchWarning

from buildsys.execute.cluster.orders import TOPIC
from buildsys.project.cluster import SCHEDULER
from cache.backends import BackendError
from cache.remote import TimeBudget
from toolchains.envs.process import raise_if_stopping
from toolchains.errors import ToolFailure, brief

T = TypeVar("T")
_PERFORM = "buildsys.execute.cluster.node:perform"
_SECONDS_TO_CONNECT = 3
_SECONDS_TO_GREET = 10
_SECONDS_TO_ANSWER = 30
_SURVEY_SECONDS = 1
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Member:
    """A worker, as the scheduler knows it."""

    address: str
    name: str
    slots: int
    resources: Collection[str]


async def _knock(scheduler: str, security: Security) -> None:
    """Tries the address first, since a Client that fails to start holds up Python's exit and prints a traceback."""
    arguments = security.get_connection_args("client")
    async with asyncio.timeout(_SECONDS_TO_GREET):  # The dashboard's port lets us in, and says nothing.
        comm = await connect(scheduler, timeout=_SECONDS_TO_CONNECT, **arguments)
        try:
            await comm.write({"op": "identity"})
            if (await comm.read()).get("type") != "Scheduler":
                raise ValueError("that address is a worker's")
        finally:
            await comm.close()


class Connection:
    """Methods raise ToolFailure, and may be called from any thread."""

    def __init__(self, scheduler: str, security: Security) -> None:
        for name in ("distributed", "distributed.client"):  # We tell what matters ourselves, without Dask's tracebacks.
            logging.getLogger(name).setLevel(logging.CRITICAL)
        # Both are about pickled data, and only text passes here.
        warnings.filterwarnings("ignore", category=VersionMismatchWarning)
        warnings.filterwarnings("ignore", "Sending large graph")
        self._scheduler = scheduler
        self._news: dict[str, queue.SimpleQueue[Any]] = {}
        self._surveying = threading.Lock()
        self._surveyed = -math.inf
        self._members: list[Member] = []
        self._lost: ToolFailure | None = None
        self._call(lambda: asyncio.run(_knock(scheduler, security)))
        self._client: Any = self._call(
            lambda: Client(scheduler, security=security, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        )
        self._call(lambda: self._client.subscribe_topic(TOPIC, self._hear))

    def close(self) -> None:
        """The scheduler then cancels whatever is left of ours."""
        with suppress(BackendError, OSError):
            TimeBudget(_SECONDS_TO_CONNECT, lambda: None).call(self._client.close)

    def members(self) -> list[Member]:
        with self._surveying:
            if time.monotonic() - self._surveyed > _SURVEY_SECONDS:
                workers = self._call(lambda: self._client.sync(self._client.scheduler.identity, n_workers=-1))
                self._members = [
                    Member(address, str(each["name"]), each["nthreads"], each["resources"])
                    for address, each in workers["workers"].items()
                ]
                self._surveyed = time.monotonic()
            return self._members

    def releases(self) -> dict[str, str | None]:
        """Each worker's release, by its address. A worker that hangs is left out, so that it holds up no build."""

        def ask() -> Any:
            return self._client.run(metadata.version, "modelmake", on_error="return")

        with suppress(BackendError, OSError):
            answers = TimeBudget(_SECONDS_TO_CONNECT, raise_if_stopping).call(ask)
            lacks = {address: None for address, each in answers.items() if isinstance(each, ImportError)}
            return lacks | {address: each for address, each in answers.items() if isinstance(each, str)}
        return {}

    def perform(
        self,
        order: str,
        resource: str | None,
        among: list[str] | None,
        hear: Callable[[str, str | None], None],
        watch: Callable[[], None],
    ) -> str:
        """The worker's reply. `hear` gets a worker's name and its news; `watch` is called often, and may raise."""
        ticket = f"modelmake-{os.urandom(16).hex()}"
        news = self._news[ticket] = queue.SimpleQueue()

        def submit() -> Any:
            # By name, so that the scheduler needs no modelmake, and a worker without it fails only this task.
            function = Task(None, pkgutil.resolve_name, _PERFORM)
            needs = {"resources": {resource: 1}, "priority": 1} if resource else {}
            return self._client.submit(operator.call, function, order, key=ticket, workers=among, **needs)

        future = self._call(submit)
        try:
            while True:
                raise_if_stopping()
                ended = future.done()  # This is read first, since a task's news arrives before its end does.
                try:
                    told = news.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    if ended:
                        raise self._without_reply(future) from None
                    watch()
                    continue
                if "reply" in told:
                    return str(told["reply"])
                hear(told["name"], told["delay"])
        finally:
            del self._news[ticket]
            future.release()

    def _without_reply(self, future: Any) -> ToolFailure:
        if future.cancelled():
            return self._unreachable("the connection was lost")
        error = self._call(future.exception)
        if isinstance(error, KilledWorker):
            return ToolFailure(
                f"{error.allowed_failures + 1} workers died while they had this action.\n"
                "Fix: read their logs. If memory ran out, start them with fewer --slots"
            )
        return ToolFailure(
            f"a worker gave no reply{f': {brief(error)}' if error else ''}.\n"
            "Fix: install the same modelmake and Dask on every worker, and start them again"
        )

    def _hear(self, event: tuple[float, Any]) -> None:
        told = event[1]
        if news := self._news.get(told["ticket"]):
            news.put(told)

    def _call(self, function: Callable[[], T]) -> T:
        if self._lost:
            raise self._lost
        try:
            return TimeBudget(_SECONDS_TO_ANSWER, raise_if_stopping).call(function)
        except Exception as error:  # Dask has no class of its own for a connection's troubles.
            silent = isinstance(error, BackendError | TimeoutError) or "imed out" in str(error)
            refused = "ConnectionRefusedError" in str(error.__cause__)
            why = "nothing listens there" if refused else "it does not answer" if silent else brief(error).rstrip(".")
            raise self._unreachable(why) from None

    def _unreachable(self, why: str) -> ToolFailure:
        self._lost = self._lost or ToolFailure(
            f"the scheduler {self._scheduler} cannot be reached: {why}.\n"
            f"Fix: start it, or check its address and the certificates. {SCHEDULER}=off builds on this machine"
        )
        return self._lost
