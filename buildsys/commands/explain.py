"""`modelmake cache explain`"""

import json
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from buildsys.build.lookup import Found, Lookup
from buildsys.build.stages import tasks_of
from buildsys.console.terminal import Terminal
from buildsys.execute.executor import open_cache
from buildsys.execute.keys import Keys, user_files
from buildsys.project import plan
from buildsys.project.problems import closest
from toolchains.action import Product
from toolchains.errors import Mistake


def run(task: str) -> str:
    """Prints one fact on each line, and none about this machine, so that `diff` shows the first that differs."""
    project = plan.open_here()
    tasks = tasks_of(project)
    if task not in tasks:
        close = closest(task, tasks) or closest(f"validate:{task}", tasks) or next(reversed(tasks))
        raise Mistake(f'"{task}" is not a task with keys. Name one such as "{close}"')
    reading = replace(project, settings=replace(project.settings, push=False))
    cache = open_cache(reading, Terminal(sys.stderr, sys.stderr).warn)
    keys = Keys(project)
    with closing(cache.store):
        return "\n\n".join("\n  ".join(_lines(found, keys)) for found in Lookup(keys, cache).follow(tasks[task]))


def _lines(found: Found, keys: Keys) -> Iterator[str]:
    parts, worker = found.parts, found.action.worker
    yield f"{found.task} {found.action.name}"
    yield f"key {parts.key}"
    for name, value in parts.tool.items():
        yield from (f"tool {name} {each}" for each in (value if isinstance(value, list) else [value]) if each)
    yield f"worker {worker.module}:{worker.function}"
    yield from (f"worker {module.path} {module.identity}" for module in keys.code.modules(worker))
    for name, value in sorted(parts.options.items()):
        yield f"option {name} {json.dumps(value, sort_keys=True, ensure_ascii=False)}"
    for name, given in sorted(found.action.inputs.items()):
        if isinstance(given, Product):
            yield f"input {name} {given.digest} from {given.action}"
        else:
            digests = parts.files[given.label]
            yield from (f"input {staged} {digests[path]} from {path}" for staged, path in user_files(name, given))
    if not found.action.shareable:
        yield "not shared: the command has neither tool nor sdk"
    if found.entry:
        yield from (f"output {name} {blob.digest}" for name, blob in sorted(found.entry.outputs.items()))
    else:
        yield "no cache has its result, so the keys after it are not known"
