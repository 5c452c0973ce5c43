"""The cluster's side of Dask: the task that a worker runs, and the processes of a worker and of the scheduler."""

import asyncio
import json
import logging
import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress

from distributed import Scheduler, Security, Status, Worker, get_worker
from distributed.comm.addressing import get_address_host, unparse_host_port
from distributed.utils import get_ip

from buildsys.execute.cluster.fulfil import fulfil
from buildsys.execute.cluster.orders import TOPIC, release
from toolchains.errors import ToolFailure, brief

_SECONDS_TO_JOIN = 60
_SECONDS_TO_LEAVE = 3
_NO_ONE_ELSE = "127.0.0.1:0"
"""Dask serves plain HTTP even with no dashboard, and by default to everyone. This address keeps it private."""
_AT_WORK = (Status.running, Status.paused)


def perform(order: str) -> None:
    """The Dask task. Builds call it by this name.

    The reply is an event, which goes out over the worker's own connection. A task's result would have to be fetched,
    and Dask tries that for ever from a worker behind a firewall.
    """
    worker = get_worker()
    ticket = worker.get_current_task()
    name = socket.gethostname() if worker.name == worker.address else str(worker.name)

    def announce(delay: str | None) -> None:
        worker.log_event(TOPIC, {"ticket": ticket, "name": name, "delay": delay})

    def unwanted() -> bool:
        # Dask cannot stop a thread. It marks the task when its client cancels it, or dies.
        task = worker.state.tasks.get(ticket)
        return worker.status not in _AT_WORK or task is None or task.state == "cancelled"

    reply = fulfil(order, name, worker.address, announce, unwanted)
    worker.log_event(TOPIC, {"ticket": ticket, "reply": json.dumps(vars(reply))})


async def _leave(worker: Worker) -> None:
    """Says goodbye. Otherwise Dask counts a death against each of its actions, and gives up on them after a few."""
    with suppress(OSError):
        async with asyncio.timeout(_SECONDS_TO_LEAVE):
            await worker.scheduler.unregister(address=worker.address, expected=True, close=False, stimulus_id="stopped")


def _why_not_joined(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "it does not answer"
    cause = error.__cause__ or error
    return "another worker has that name" if "name taken" in str(cause) else brief(cause)


def _signalled() -> asyncio.Event:
    event = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, event.set)
    return event


def schedule(address: str, security: Security, started: Callable[[str], None]) -> None:
    """Runs the scheduler until a signal comes."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # A failure to start is told without its tracebacks.

    async def work() -> None:
        try:
            scheduler = Scheduler(host=address, security=security, dashboard=False, dashboard_address=_NO_ONE_ELSE)
            await scheduler
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise ToolFailure(
                f"the scheduler cannot listen on {address}: {brief(error.__cause__ or error)}.\n"
                "Fix: give an address of this machine, with a free port"
            ) from None
        signalled = _signalled()
        started(scheduler.address)
        await signalled.wait()
        await scheduler.close()

    asyncio.run(work())


def serve(
    scheduler: str,
    security: Security,
    host: str | None,
    name: str | None,
    slots: int,
    resources: Mapping[str, float],
    joined: Callable[[str], None],
) -> bool:
    """Runs a worker until a signal comes, and gives True, or until the scheduler goes."""
    release()  # It is read now, since another release may be installed while this one runs.
    log = logging.getLogger("distributed")
    log.setLevel(logging.CRITICAL)  # A failure to join or to leave is told without its tracebacks.

    async def work() -> bool:
        try:
            worker = Worker(
                scheduler,
                host=host or unparse_host_port(get_ip(get_address_host(scheduler))),
                name=name,
                security=security,
                nthreads=slots,
                resources=dict(resources),
                memory_limit=0,  # Tools are processes of their own, which Dask does not see.
                dashboard=False,
                dashboard_address=_NO_ONE_ELSE,
                death_timeout=_SECONDS_TO_JOIN,
            )
            await worker
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise ToolFailure(
                f"the worker cannot join the scheduler {scheduler}: {_why_not_joined(error)}.\n"
                "Fix: check its address, --host, --name, and the certificates"
            ) from None
        signalled = _signalled()
        joined(worker.address)
        log.setLevel(logging.WARNING)
        ends = [asyncio.create_task(signalled.wait()), asyncio.create_task(worker.finished())]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        log.setLevel(logging.CRITICAL)
        if worker.status in _AT_WORK:
            await _leave(worker)
        await worker.close()
        return signalled.is_set()

    return asyncio.run(work())
