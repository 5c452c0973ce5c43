"""Reads a project: its settings, targets, pins and recipes."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from buildsys.project import documents, lockfile, pins, settings
from buildsys.project.documents import Document, Layers
from buildsys.project.file_queries import FileQueries, WhichFiles, recipe_files, recipe_name
from buildsys.project.layout import PACKAGES, REPORTS, STAGES, find_root
from buildsys.project.problems import Place, Problems, closest
from buildsys.project.recipe import Recipe
from buildsys.project.targets import Targets
from buildsys.project.validation import validate
from buildsys.project.variants import Expansion, PlannedVariant, misplaced
from toolchains.driver import Origin
from toolchains.envs.pins import Environment, Pins, parse
from toolchains.registry import name_clashes
from toolchains.samples.select import Selection

_MOST_VARIANTS = 50_000
_DOIT_COMMANDS = "auto clean dumpdb forget help ignore info list reset-dep run strace tabcompletion"
_OUR_TASKS = "report package device"
RESERVED = (*STAGES, *_DOIT_COMMANDS.split(), *_OUR_TASKS.split(), *REPORTS, os.path.basename(PACKAGES))


@dataclass(frozen=True)
class PlannedRecipe:
    name: str
    file: str
    layers: Layers
    recipe: Recipe
    variants: tuple[PlannedVariant, ...]


@dataclass(frozen=True)
class Plan:
    root: Path
    settings: settings.Settings
    own_pins: Mapping[str, Pins]
    lock: lockfile.Lock
    recipes: Mapping[str, PlannedRecipe]
    queries: FileQueries
    newly_locked: dict[str, dict[str, lockfile.Pin]] = field(default_factory=dict)
    """What this run has pinned, by kind and then by name."""
    read: Mapping[str, Layers] = field(default_factory=dict)
    """Every recipe file that was read, including those that are only for `extends`."""

    @property
    def variants(self) -> list[PlannedVariant]:
        return [planned for recipe in self.recipes.values() for planned in recipe.variants]

    @property
    def sdk_names(self) -> list[str]:
        return sorted({*self.settings.sdks, *self.lock.get("sdk", ())})

    def pins(self, environment: Environment) -> Pins:
        own = self.own_pins.get(environment.list_name) or self.own_pins.get(environment.name)
        own = own or pins.shipped(replace(environment, extra=()))
        if not environment.extra:
            return own
        added = str(self.locked("requirements", lockfile.requirements_key(environment), environment)["packages"])
        more = parse(added.replace(", ", "\n"), own).packages
        return replace(own, packages=more, wants=(*own.wants, *environment.extra))

    def locked(self, kind: str, name: str, what: Origin | Environment) -> lockfile.Pin:
        if pin := self.lock.get(kind, {}).get(name) or self.newly_locked.get(kind, {}).get(name):
            return pin
        raise lockfile.Unlocked(kind, name, what)

    def files(self, selection: Selection, suffixes: Collection[str] | None = None) -> tuple[str, ...]:
        return self.queries.found(WhichFiles.of(selection, suffixes)).paths


def load_without_recipes(root: Path, problems: Problems) -> Plan:
    for clash in name_clashes():
        problems.add(Place("plug-ins"), clash)
    stated, own_pins = settings.load(root, problems), pins.load_overrides(root, problems)
    return Plan(root, stated, own_pins, lockfile.load(root, problems), {}, FileQueries(root))


def load(root: Path, problems: Problems, only: Iterable[str] | None = None) -> Plan:
    """The plan is whole only if no problem was added. `only` names the files of the recipes to read."""
    base = load_without_recipes(root, problems)
    targets = Targets(root, problems)
    for name in targets.own_names:
        targets.get(name)
    for name, device in base.settings.devices.items():
        if fault := targets.fault(device.target):
            problems.add(Place(settings.FILE), f"[device.{name}]: {fault}")
    loaded: dict[str, Document | None] = {}

    def document(file: str) -> Document | None:
        if file not in loaded:
            loaded[file] = documents.load(root / file, file, problems)
        return loaded[file]

    def base_of(name: str, child: Layers) -> Document | None:
        file = os.path.normpath(name.replace("\\", "/"))
        if os.path.isfile(root / file):
            return document(file)
        close = closest(Path(file).stem, {Path(each).stem for each in files})
        hint = next((f'Did you mean "{each}"?' for each in files if Path(each).stem == close), None)
        fix = f" {hint}" if hint else "\nFix: write its path from the project's folder"
        problems.add(child.place("extends"), f'extends "{name}", which does not exist.{fix}')
        return None

    files, recipes, variants = recipe_files(root), {}, 0
    read: dict[str, Layers] = {}
    _check_names(files, problems)
    for file in files if only is None else only:
        name, own = Path(file).stem, document(file)
        layers = documents.extended(own, base_of, problems) if own else None
        recipe = validate(Recipe, layers, problems, advice=misplaced) if layers else None
        read |= {file: layers} if layers else {}
        if layers and recipe and not name.startswith("_"):
            expansion = Expansion(name, recipe, layers, root, base.sdk_names, problems)
            recipes[name] = PlannedRecipe(name, file, layers, recipe, tuple(expansion.variants(targets)))
            if (variants := variants + len(recipes[name].variants)) > _MOST_VARIANTS:
                problems.add(Place(file), f"the project has over {_MOST_VARIANTS:,} variants.\nFix: split it in two")
                break
    if all(recipe_name(file).startswith("_") for file in files):
        problems.add(Place("recipes/"), "there is no recipe (a .toml file).\nFix: modelmake init MODEL")
    return replace(base, recipes=recipes, read=read)


def name_fault(name: str) -> str | None:
    if name in RESERVED:
        return f'"{name}" is the name of a stage or of a doit command'
    if re.search(r"[:=*?\[\x00-\x1f]|^-", name):
        return "a recipe's name cannot hold : = * ? or [, or start with -"
    return None


def _check_names(files: Iterable[str], problems: Problems) -> None:
    seen: dict[str, str] = {}
    for file in files:
        name = recipe_name(file)
        if name.startswith("_"):
            continue
        # Case does not tell two build folders apart on every disk.
        first = seen.setdefault(name.casefold(), file)
        if fault := f"{first} has the same name" if first != file else name_fault(name):
            problems.add(Place(file, 1), f"{fault}.\nFix: rename the file")


def open_here(recipes: bool = True) -> Plan:
    """The project that we are in. Any mistake in it is raised."""
    problems = Problems()
    loaded = (load if recipes else load_without_recipes)(find_root(), problems)
    problems.raise_any()
    return loaded
