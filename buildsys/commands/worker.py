"""`modelmake worker`"""

from buildsys.execute import capacity, sdk_files
from buildsys.execute.cluster.fulfil import own_plan
from buildsys.execute.cluster.orders import resource
from buildsys.execute.cluster.roster import chosen_scheduler
from buildsys.execute.sdks import Sdks, how_to_get
from buildsys.text import counted, printable
from cache.ledger import Ledger
from cache.memo import DigestMemo
from toolchains.errors import Mistake, ToolFailure


def run(scheduler: str | None, slots: int | None, name: str | None, host: str | None) -> str:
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
