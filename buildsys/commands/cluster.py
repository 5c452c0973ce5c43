"""`modelmake certificates`, `scheduler` and `worker` set up a cluster and run its processes."""

from pathlib import Path

from buildsys.execute import capacity, sdk_files
from buildsys.execute.cluster.fulfil import own_plan
from buildsys.execute.cluster.orders import resource
from buildsys.execute.cluster.roster import chosen_scheduler, require_dask
from buildsys.execute.sdks import Sdks, how_to_get
from buildsys.project import settings
from buildsys.project.cluster import CERTIFICATES
from buildsys.project.layout import find_root
from buildsys.project.problems import Problems
from buildsys.text import counted, printable
from cache.ledger import Ledger
from cache.memo import DigestMemo
from toolchains.errors import Mistake, ToolFailure


def run_certificates(folder: str | None) -> str:
    require_dask()
    from buildsys.execute.cluster import tls

    # The settings' mistakes are not raised, since one of them may be the very lack of TLS.
    usual = settings.load(find_root(), Problems()).cluster.certificates
    tls.make_certificates(place := Path(folder).absolute() if folder else usual)
    return (
        f"wrote {tls.AUTHORITY} and {tls.MEMBER} in {place}; they last {tls.YEARS} years\n"
        "Whoever has them can run code on the cluster, so never commit them.\n"
        f"Copy the folder to the same place on the scheduler and on each worker, or name it in {CERTIFICATES}."
    )


def run_scheduler(address: str | None) -> str:
    cluster = own_plan().settings.cluster
    chosen = chosen_scheduler(cluster, address)
    from buildsys.execute.cluster import node, tls

    security = tls.security(chosen, cluster.certificates, "scheduler")
    node.schedule(chosen, security, lambda listening: print(f"The scheduler listens on {listening}", flush=True))
    return "Stopped."


def run_worker(scheduler: str | None, slots: int | None, name: str | None, host: str | None) -> str:
    here = own_plan()
    if slots is not None and slots < 1:
        raise Mistake("--slots must be at least 1")
    address = chosen_scheduler(here.settings.cluster, scheduler, *filter(None, [host]))
    from buildsys.execute.cluster import node, tls

    security = tls.security(address, here.settings.cluster.certificates, "worker")

    count, offered = slots or capacity.cores(), []
    for sdk in here.settings.sdks_given:
        if sdk_files.locate(here, sdk):
            offered.append(sdk)
        else:
            absence = Sdks(here, DigestMemo(Ledger(None))).absence(sdk)
            _say(f'warning: the SDK "{sdk}" is {absence}, so it is not offered.\n  Fix: {how_to_get(sdk)}')

    def joined(own_address: str) -> None:
        _say(f"{own_address} works for {address}: {counted(count, 'slot')}; SDKs: {', '.join(offered) or 'none'}")

    if not node.serve(address, security, host, name, count, {resource(sdk): count for sdk in offered}, joined):
        raise ToolFailure(f"the scheduler {address} has gone, or has closed this worker")
    return "Stopped. Its unfinished actions go to the other workers."


def _say(text: str) -> None:
    print(printable(text), flush=True)
