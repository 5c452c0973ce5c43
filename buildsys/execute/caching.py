"""Opens a project's cache for one run, and keeps it within its size afterwards."""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress

from buildsys.project.plan import Plan
from buildsys.project.state import FOLDER
from cache import tally
from cache.backends import BackendError
from cache.backends.address import Address
from cache.remote import Remote
from cache.store import Store
from cache.tiers import Cache
from toolchains.envs.process import raise_if_stopping

_TRIMMED_SHARE = 0.9
"""The cache is trimmed to this share of its limit, so that the next few builds need not trim it again."""


def open_cache(plan: Plan, warn: Callable[[str], None]) -> Cache:
    settings, remotes = plan.settings, []
    try:
        store = Store(settings.cache_dir)
    except OSError as error:
        store = Store(plan.root / FOLDER / "cache")
        warn(f"the cache {settings.cache_dir} cannot be written ({error.strerror}); new results go to {FOLDER}/cache")
        remotes.append(Remote(Address(str(settings.cache_dir)), False, lambda message: None, raise_if_stopping))
    if settings.remote:
        location = settings.remote.location
        if settings.push and "://" not in location and not os.path.exists(os.path.dirname(location)):
            warn(f"the remote cache {location} and the folder above it do not exist, and will be made. Is it mounted?")
        remotes.append(Remote(settings.remote, settings.push, warn, raise_if_stopping))
    elif settings.push:
        warn("MODELMAKE_REMOTE_PUSH is set, but there is no remote.\nFix: set MODELMAKE_REMOTE")
    return Cache(store, remotes, warn, raise_if_stopping)


def close_store(plan: Plan, store: Store) -> None:
    store.close()
    most = plan.settings.max_size
    if not store.added or (tally.add(store.root, sum(store.added)) or math.inf) <= most:
        return
    from cache import upkeep

    with suppress(OSError, BackendError):
        shelf = upkeep.Shelf.at(store.root)
        if (size := upkeep.stats(shelf).size) > most:
            upkeep.collect(shelf, int(most * _TRIMMED_SHARE), None, time.time)
            size = upkeep.stats(shelf).size
        tally.reset(store.root, size)
