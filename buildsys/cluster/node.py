"""A worker's side of Dask: the task that it runs, and the process that `modelmake worker` starts."""

import asyncio
import json
import logging
import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress

from distributed import Status, Worker, get_worker
from distributed.comm.addressing import get_address_host, unparse_host_port
from distributed.utils import get_ip

from buildsys.cluster.fulfil import fulfil
from buildsys.cluster.orders import TOPIC, release
from toolchains.errors import ToolFailure, brief

_SECONDS_TO_JOIN = 60
_SECONDS_TO_LEAVE = 3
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
    """Unannounced, it would count as a death against each of its actions, and Dask gives up on one after a few."""
    with suppress(OSError):
        async with asyncio.timeout(_SECONDS_TO_LEAVE):
            await worker.scheduler.unregister(address=worker.address, expected=True, close=False, stimulus_id="stopped")


def _why_not_joined(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "it does not answer"
    cause = error.__cause__ or error
    return "another worker has that name" if "name taken" in str(cause) else brief(cause)


def serve(
    scheduler: str,
    host: str | None,
    name: str | None,
    slots: int,
    resources: Mapping[str, float],
    joined: Callable[[str], None],
) -> bool:
    """Until a signal, which gives True, or until the scheduler goes."""
    release()  # now, since another may be installed while this one runs
    log = logging.getLogger("distributed")
    log.setLevel(logging.CRITICAL)  # a failure to join or to leave is told without its tracebacks

    async def work() -> bool:
        try:
            worker = Worker(
                scheduler,
                host=host or unparse_host_port(get_ip(get_address_host(scheduler))),
                name=name,
                nthreads=slots,
                resources=dict(resources),
                memory_limit=0,  # tools are processes of their own, which Dask does not see
                dashboard=False,
                dashboard_address="127.0.0.1:0",  # it serves HTTP even so, by default to everyone
                death_timeout=_SECONDS_TO_JOIN,
            )
            await worker
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise ToolFailure(
                f"the worker cannot join the scheduler {scheduler}: {_why_not_joined(error)}.\n"
                "Fix: check its address, --host, --name, and Dask's TLS settings"
            ) from None
        signalled = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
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
