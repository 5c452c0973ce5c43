"""Checks the files that a recipe names, before any tool starts."""

import os

from buildsys.project.plan import Plan, PlannedRecipe
from buildsys.project.problems import Problems
from buildsys.project.variants import missing_source
from toolchains.errors import Mistake
from toolchains.kinds import wrong_kind
from toolchains.samples.select import SAMPLE_SUFFIXES


def check_files(plan: Plan, recipe: PlannedRecipe, problems: Problems) -> None:
    # A wrapped tool may read any kind of file.
    opaque = not recipe.variants or any(
        choice.driver.opaque for each in recipe.variants for choice in each.choices.values()
    )
    layers = recipe.layers
    if (source := recipe.recipe.source.path) and (fault := source_fault(plan, source, opaque)):
        problems.add(layers.place("source", "path"), f"{source} {fault}")

    named = []
    if selection := recipe.recipe.calibration.selection("calibration"):
        named.append((selection, layers.table("calibration")))
    for planned in recipe.variants:
        if (validation := planned.variant.validation) and validation.label == "validation":
            written = layers + layers.table("target", planned.variant.target)
            named.append((validation, written.table("validate")))
    for selection, table in named:
        try:
            plan.files(selection, None if opaque else SAMPLE_SUFFIXES)
        except Mistake as mistake:
            problems.add(table.place("files"), str(mistake))


def source_fault(plan: Plan, source: str, opaque: bool = False) -> str | None:
    path = plan.root / source
    if not os.path.exists(path):
        return missing_source(plan.root, source)
    try:
        return None if opaque else wrong_kind(path)
    except OSError as error:
        return f"cannot be read: {error.strerror}.\nFix: check its permissions"
