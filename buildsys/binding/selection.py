"""Turns the words after `doit` into task names."""

import fnmatch
from collections.abc import Mapping, Sequence

from doit.task import Task

from buildsys.binding.tasks import OurTask
from buildsys.project.problems import closest
from toolchains.errors import Mistake


def _manual(task: Task) -> bool:
    return isinstance(task, OurTask) and task.manual


def _asked_for(task: Task, pattern: str) -> bool:
    return not (isinstance(task, OurTask) and task.on_request) or pattern.startswith(task.subtask_of or task.name)


def unknown(name: str, tasks: Mapping[str, Task]) -> Mistake:
    close = closest(name, tasks)
    hint = f' Did you mean "{close}"?' if close else " `doit list --all` lists them"
    return Mistake(f'there is no task "{name}".{hint}')


def expand(words: Sequence[str], tasks: Mapping[str, Task], skip_manual: bool) -> list[str]:
    """Replaces patterns by the names that they match. Whatever follows a user's own task may be its options."""
    names: list[str] = []
    targets = {target for task in tasks.values() for target in task.targets}
    delayed = any(task.loader for task in tasks.values())
    for index, word in enumerate(words):
        task = tasks.get(word)
        if task and not isinstance(task, OurTask) and (task.params or task.pos_arg):
            return [*names, *words[index:]]
        if task or word in targets:
            names.append(word)
        elif any(character in word for character in "*?["):
            matches = [name for name in tasks if fnmatch.fnmatchcase(name, word) and _asked_for(tasks[name], word)]
            chosen = [name for name in matches if not (skip_manual and _manual(tasks[name]))]
            if not chosen:
                cause = "only manual recipes, which must be named" if matches else "no task"
                raise Mistake(f'"{word}" matches {cause}. `doit list --all` lists the tasks')
            names += chosen
        elif word.startswith("-"):
            raise Mistake(f'"{word}" comes after a task. Put doit\'s options before the tasks')
        elif delayed:
            names.append(word)
        else:
            raise unknown(word, tasks)
    return names


def leave_manual_out_of_groups(tasks: Mapping[str, Task]) -> None:
    """Call this only for a run, since `doit list --all` finds subtasks through their group."""
    for task in tasks.values():
        if isinstance(task, OurTask) and task.has_subtask:
            task.task_dep = [name for name in task.task_dep if not _manual(tasks[name])]


def needed(names: Sequence[str], tasks: Mapping[str, Task]) -> list[Task]:
    """The named tasks, and all that they depend on."""
    found: dict[str, Task] = {}
    waiting = list(names)
    while waiting:
        task = tasks.get(waiting.pop())
        if task and task.name not in found:
            found[task.name] = task
            waiting += task.task_dep
    return list(found.values())
