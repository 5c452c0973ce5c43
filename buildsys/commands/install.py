"""`modelmake install`"""

import sys
from contextlib import closing
from functools import partial

from buildsys.console.terminal import Terminal
from buildsys.execute.environments import Environments, needed_by
from buildsys.project import pins, plan
from buildsys.text import counted


def run(every: bool) -> str:
    project = plan.open_here(recipes=not every)
    variants = project.variants
    needed = {each.list_name: each for planned in variants for each in needed_by(planned)}
    needed = pins.environments() if every else needed
    with closing(Terminal(sys.stdout, sys.stderr)) as terminal, closing(Environments(project)) as environments:
        for name, environment in needed.items():
            environments.python(environment, partial(terminal.working, name))
            terminal.idle(name)
    tools = ", ".join(dict.fromkeys(each.name for each in needed.values())) or "none"
    return f"{counted(len(needed), 'environment')} ready in {project.settings.envs_dir}: {tools}"
