"""Plans a variant again, as if its recipe had some more lines in the table of its target."""

from collections.abc import Mapping
from typing import Any

from buildsys.project.documents import Document, Layer, Layers
from buildsys.project.plan import Plan
from buildsys.project.problems import Problems
from buildsys.project.recipe import Recipe
from buildsys.project.targets import Targets
from buildsys.project.variants import Expansion, PlannedVariant

Changes = Mapping[str, Any]
"""Values by their keys, such as "precision" or "converter.per_channel"."""


def nested(changes: Changes) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for name, value in changes.items():
        table, _, key = name.rpartition(".")
        (tables.setdefault(table, {}) if table else tables)[key] = value
    return tables


def replanned(plan: Plan, planned: PlannedVariant, changes: Changes) -> PlannedVariant | None:
    """Gives None if the target or one of its drivers does not take these settings."""
    own, target, problems = plan.recipes[planned.recipe], planned.variant.target, Problems()
    data = {"target": {target: nested({"precision": planned.variant.precision, **changes})}}
    layers = own.layers + Layers((Layer(Document(own.file, "", {**data, "targets": [target]})),))
    override = Recipe.model_validate(data).target[target]
    if (written := own.recipe.target.get(target)) and "bsp" not in changes:
        override = override.model_copy(update=written.model_dump(include={"bsp", "runtime"}))
    recipe = own.recipe.model_copy(update={"targets": [target], "target": {target: override}})
    expansion = Expansion(own.name, recipe, layers, plan.root, plan.sdk_names, problems)
    variants = list(expansion.variants(Targets(plan.root, problems)))
    return None if problems else variants[0]
