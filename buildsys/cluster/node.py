"""A worker's side of Dask: the task that it runs, and the process that `modelmake worker` starts."""

import asyncio
import json
import logging
import signal
import socket
from collections.abc import Callable, Mapping

from distributed import Status, Worker, get_worker
from distributed.comm.addressing import get_address_host, unparse_host_port
from distributed.utils import get_ip

from buildsys.cluster.fulfil import fulfil
from buildsys.cluster.orders import TOPIC
from toolchains.errors import ToolFailure, brief

_SECONDS_TO_JOIN = 60
_AT_WORK = (Status.running, Status.paused)


def perform(order: str) -> str:
    """The Dask task. Builds call it by this name."""
    worker = get_worker()
    ticket = worker.get_current_task()
    name = socket.gethostname() if worker.name == worker.address else str(worker.name)

    def announce(delay: str | None) -> None:
        worker.log_event(TOPIC, {"ticket": ticket, "name": name, "delay": delay})

    def unwanted() -> bool:
        # Dask cannot stop a thread. It marks the task when its client cancels it, or dies.
        task = worker.state.tasks.get(ticket)
        return worker.status not in _AT_WORK or task is None or task.state == "cancelled"

    return json.dumps(vars(fulfil(order, name, worker.address, announce, unwanted)))


def serve(
    scheduler: str,
    host: str | None,
    name: str | None,
    slots: int,
    resources: Mapping[str, float],
    joined: Callable[[str], None],
) -> bool:
    """Until a signal, which gives True, or until the scheduler goes."""
    logging.getLogger("distributed").setLevel(logging.WARNING)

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
            cause = "it does not answer" if isinstance(error, TimeoutError) else brief(error.__cause__ or error)
            raise ToolFailure(
                f"the worker cannot join the scheduler {scheduler}: {cause}.\n"
                "Fix: check its address, --host, --name, and Dask's TLS settings"
            ) from None
        signalled = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        joined(worker.address)
        ends = [asyncio.create_task(signalled.wait()), asyncio.create_task(worker.finished())]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        await worker.close()
        return signalled.is_set()

    return asyncio.run(work())
