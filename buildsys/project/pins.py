"""Finds the pinned list of each environment, which is the project's `pins/NAME.txt` or else the driver's."""

from functools import cache
from pathlib import Path

from buildsys.project.documents import read_text
from buildsys.project.problems import Place, Problems, suggest
from toolchains.envs.pins import BadPins, Environment, Pins, parse
from toolchains.registry import drivers


def environments() -> dict[str, Environment]:
    own = (
        each for _, driver in drivers() for each in (*driver.environments, *(sdk.environment for sdk in driver.sdks))
    )
    every = {environment.list_name: environment for environment in own if environment}
    return dict(sorted(every.items()))


@cache
def shipped(environment: Environment) -> Pins:
    return parse(environment.shipped.read_text(encoding="utf-8"))


def own_file(root: Path, name: str) -> Path:
    return root / "pins" / f"{name}.txt"


def load_overrides(root: Path, problems: Problems) -> dict[str, Pins]:
    overrides = {}
    for path in sorted(own_file(root, "*").parent.glob("[!.]*.txt")):
        name, known = f"pins/{path.name}", environments()
        if path.stem not in known:
            problems.add(Place(name), f'unknown environment "{path.stem}". {suggest(path.stem, known)}')
        elif (text := read_text(path, name, problems)) is not None:
            try:
                overrides[path.stem] = parse(text, shipped(known[path.stem]))
            except BadPins as mistake:
                problems.add(Place(name, mistake.line), str(mistake))
    return overrides
