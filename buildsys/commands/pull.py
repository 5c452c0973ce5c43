"""`modelmake cache pull`"""

from contextlib import closing
from functools import cache

from buildsys.build.receipts import Receipts
from buildsys.build.records import Records
from buildsys.build.remote_sync import drop_replaced
from buildsys.commands.push import remote_of
from buildsys.project import plan
from buildsys.project.state import open_ledger
from buildsys.text import counted
from cache.entry import Entry
from cache.remote import Remote, Unavailable
from cache.store import Store
from toolchains.envs.process import raise_if_stopping
from toolchains.errors import ToolFailure


def run() -> str:
    """Compares key by key, so it also finds a result that the remote's list of withdrawn ones lacks."""
    project = plan.open_here(recipes=False)
    remote = Remote(remote_of(project.settings), False, lambda message: None, raise_if_stopping)
    theirs = cache(remote.get)

    def is_replaced(ours: Entry) -> bool:
        return isinstance(found := theirs(ours.key), Entry) and bool(found.differences(ours))

    Receipts(project.root, "dodo.py").forget()
    with closing(Store(project.settings.cache_dir)) as store:
        try:
            tasks = drop_replaced(Records(open_ledger(project.root)), store, is_replaced)
        except Unavailable:
            raise ToolFailure(f"the remote cache {remote.address} {remote.trouble}") from None
    if not tasks:
        return f"{remote.address} has no other result for anything that this project has built"
    return "\n".join([*sorted(tasks), f"the next `doit` takes the remote's result for {counted(len(tasks), 'task')}"])
