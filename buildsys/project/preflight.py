"""Checks the files that a recipe names, before any tool starts."""

import os
from collections.abc import Iterator

from buildsys.project.documents import Layers
from buildsys.project.file_queries import WhichFiles
from buildsys.project.plan import Plan, PlannedRecipe
from buildsys.project.problems import Problems
from buildsys.project.sources import missing_source
from toolchains.errors import Mistake
from toolchains.formats.kinds import wrong_kind
from toolchains.samples.select import SAMPLE_SUFFIXES, SOUND_SUFFIXES, Selection
from toolchains.steps import code


def check_files(plan: Plan, recipe: PlannedRecipe, problems: Problems) -> None:
    layers = recipe.layers
    if (source := recipe.recipe.source.path) and (fault := source_fault(plan, source, _is_opaque(recipe))):
        problems.add(layers.place("source", "path"), f"{source} {fault}")
    if function := recipe.recipe.source.python:
        for fault in code.faults(plan.root, function, recipe.recipe.source.inputs or (), "source"):
            problems.add(layers.place("source", "python"), fault)
    for selection, query, table in named_samples(recipe):
        if reader := selection.reader:
            for fault in code.faults(plan.root, reader.function, reader.inputs, selection.label):
                problems.add(table.place("python"), fault)
        try:
            plan.queries.found(query)
        except Mistake as mistake:
            problems.add(table.place("files"), str(mistake))


def _is_opaque(recipe: PlannedRecipe) -> bool:
    """A wrapped tool may read any kind of file."""
    choices = (choice for each in recipe.variants for choice in each.choices.values())
    return not recipe.variants or any(choice.driver.opaque for choice in choices)


def named_samples(recipe: PlannedRecipe) -> Iterator[tuple[Selection, WhichFiles, Layers]]:
    """Each selection, the query that must find its files, and the table that names them."""
    listens = any(each.choices["export"].name in ("hub", "detect") for each in recipe.variants)
    suffixes = None if _is_opaque(recipe) else (*SAMPLE_SUFFIXES, *SOUND_SUFFIXES * listens)
    layers, named = recipe.layers, []
    if selection := recipe.recipe.calibration.selection("calibration"):
        named.append((selection, layers.table("calibration")))
    for planned in recipe.variants:
        if (validation := planned.variant.validation) and validation.label == "validation":
            written = layers + layers.table("target", planned.variant.target)
            named.append((validation, written.table("validate")))
    return ((each, WhichFiles.of(each, None if each.reader else suffixes), table) for each, table in named)


def source_fault(plan: Plan, source: str, opaque: bool = False) -> str | None:
    path = plan.root / source
    if not os.path.exists(path):
        return missing_source(plan.root, source)
    try:
        return None if opaque else wrong_kind(path)
    except OSError as error:
        return f"cannot be read: {error.strerror}.\nFix: check its permissions"
