"""Finds the names of a model's classes."""

import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from buildsys.console.text import counted
from buildsys.project.plan import Plan
from buildsys.project.variants import PlannedVariant
from toolchains import text
from toolchains.driver import Model
from toolchains.errors import Mistake
from toolchains.samples.classes import class_counts
from toolchains.samples.lists import class_names
from toolchains.samples.select import Selection, is_litter, suffix_of

FILE = "labels.txt"
_MOST_MB = 20


def labels_of(plan: Plan, planned: PlannedVariant, manifest: Mapping[str, Any], exported: Model) -> list[str]:
    """From class 0; none if nothing names them. Raises Mistake."""
    stated = plan.recipes[planned.recipe].recipe.labels
    if stated:
        found = _from_file(plan, planned, stated) if isinstance(stated, str) else stated
    elif exported.labels:
        found = list(exported.labels)
    else:
        selections = filter(None, (planned.variant.validation, planned.variant.calibration))
        found = next((names for each in selections for names in _from_samples(plan, each, manifest) if names), [])
    return [" ".join(unicodedata.normalize("NFC", name).split()) for name in found]


def _from_file(plan: Plan, planned: PlannedVariant, path: str) -> list[str]:
    place = plan.recipes[planned.recipe].layers.place("labels")
    if suffix_of(path) in (".yaml", ".yml"):
        names = class_names(plan.root, path)
    else:
        try:
            names = text.read(plan.root / path, _MOST_MB).rstrip().split("\n")
        except text.NotText as fault:
            fix = "" if "Fix:" in str(fault) else ".\nFix: write its path from the project's folder"
            raise Mistake(f"{place}: {path}: {fault}{fix}") from None
    if not any(names):
        raise Mistake(f"{place}: {path} names no class.\nFix: write a name on each line, or names in a YAML file")
    return names


def _from_samples(plan: Plan, selection: Selection, manifest: Mapping[str, Any]) -> Iterator[list[str]]:
    yield list(selection.classes)
    yield from (class_names(plan.root, each) for each in selection.patterns if (plan.root / each).is_file())
    if plan.settings.private_samples or not manifest["metrics"].get("labelled_samples"):
        return  # a folder's name is part of a sample's, and may be a person's
    tops = (plan.root / each for each in selection.patterns if (plan.root / each).is_dir())
    folders = {unicodedata.normalize("NFC", each.name) for top in tops for each in os.scandir(top) if each.is_dir()}
    names = sorted(name for name in folders if not is_litter(name, hidden=False))
    if len(names) in _class_counts(manifest) and not all(map(str.isdigit, names)):
        yield names


def _class_counts(manifest: Mapping[str, Any]) -> list[int]:
    return class_counts(each["shape"] for each in manifest["outputs"]) if manifest["task"] == "classification" else []


def misfit(labels: Sequence[str], manifest: Mapping[str, Any]) -> str | None:
    """Why those cannot be a classifier's."""
    counts = _class_counts(manifest)
    if not labels or not counts or len(labels) in counts:
        return None
    hint = '; such a model often has "background" first' * (counts[0] == len(labels) + 1)
    return (
        f"its {FILE} has {counted(len(labels), 'name')}, and the model has {counts[0]} classes.\n"
        f"Fix: set labels in the recipe, with one name for each class{hint}"
    )
