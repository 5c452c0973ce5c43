"""`modelmake pin`"""

import re
from collections.abc import Sequence

from buildsys.project import pins, plan
from buildsys.project.problems import suggest
from buildsys.text import table
from cache import atomic
from cache.locks import locked
from toolchains.envs.install import resolve
from toolchains.envs.pins import package_name, version_changes
from toolchains.errors import Mistake


def run(name: str | None, requirements: Sequence[str], python: str | None, shipped: bool) -> str:
    project = plan.open_here(recipes=False)
    known = pins.environments()
    if name is None:
        rows = [("environment", "Python", "from", "tools")]
        for each, environment in known.items():
            listed = project.pins(environment)
            tools = ", ".join(map(" ".join, listed.tool_versions.items()))
            own = (f"pins/{name}.txt" for name in (each, environment.name) if name in project.own_pins)
            rows.append((each, listed.python, next(own, "driver"), tools))
        return table(rows)
    if name not in known and name != "all":
        raise Mistake(f'unknown environment "{name}". {suggest(name, known)}')
    if name == "all" and (requirements or python):
        raise Mistake("requirements and --python are for one environment.\nFix: name it")
    if python and not re.fullmatch(r"3\.\d+", python):
        raise Mistake(f'"{python}" is not a Python version such as 3.12')

    lines = []
    for environment in known.values() if name == "all" else [known[name]]:
        old = pins.shipped(environment) if shipped else project.pins(environment)
        replaced = set(map(package_name, requirements))
        wants = (*(line for line in old.wants if package_name(line) not in replaced), *requirements)
        new = resolve(python or old.python, wants, project.settings.envs_dir, locked)
        path = environment.shipped if shipped else pins.own_file(project.root, environment.list_name)
        atomic.write(path, new.text().encode())
        changes = sorted(version_changes(old.versions, new.versions))
        lines.append(f"{path if shipped else path.relative_to(project.root)}: {', '.join(changes) or 'no change'}")
    return "\n".join(lines)
