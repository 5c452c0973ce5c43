"""`modelmake check` reports every mistake in the recipes, without running a tool."""

from buildsys.project import plan
from buildsys.project.layout import find_root
from buildsys.project.preflight import check_files
from buildsys.project.problems import Problems
from buildsys.text import counted
from toolchains.errors import Mistake


def run() -> str:
    problems = Problems()
    loaded = plan.load(find_root(), problems)
    notes = Problems()  # A manual recipe's files need be there only for whoever builds it.
    for recipe in loaded.recipes.values():
        check_files(loaded, recipe, notes if recipe.recipe.manual else problems)
    if problems:
        raise Mistake("\n".join([*problems, counted(len(problems), "mistake")]))
    variants = sum(len(recipe.variants) for recipe in loaded.recipes.values())
    total = f"{counted(len(loaded.recipes), 'recipe')}, {counted(variants, 'variant')}, no mistakes"
    return "\n".join([*(f"manual: {note}" for note in notes), total])
