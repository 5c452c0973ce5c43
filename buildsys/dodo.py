"""All that a project's `dodo.py` needs: `from buildsys.dodo import *`."""

from collections.abc import Iterator
from typing import Any

from buildsys.name_clashes import refuse_clashing_modules

refuse_clashing_modules()

from buildsys.binding import hook  # noqa: E402

__all__ = ["DOIT_CONFIG", "task_modelmake"]

DOIT_CONFIG: dict[str, Any] = dict(hook.CONFIG)


def task_modelmake() -> Iterator[Any]:
    yield from hook.load_tasks()
