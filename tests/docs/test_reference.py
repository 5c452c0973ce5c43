import re

from buildsys.project.recipe import Limits, Preprocess, Recipe, Samples
from buildsys.project.settings import CacheTable, SettingsFile
from buildsys.project.validation import keys_of
from buildsys.reference.command_line import commands, variables
from buildsys.reference.keys import tables_of
from buildsys.reference.page import page
from tests import manual
from tests.project import ROOT
from toolchains.registry import drivers
from toolchains.targets import Target
from toolchains.targets.accelerator import Rule

OPTIONS = [driver.options for _, driver in drivers()]


def variables_in(texts):
    return {name for text in texts for name in re.findall(r"\bMODELMAKE_[A-Z_\d]*[A-Z\d]\b", text)}


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/reference.md").read_text(encoding="utf-8") == page(), "run ./doit reference"


def test_every_key_is_in_the_manual():
    reference, tables = (ROOT / "docs/reference.md").read_text(), [Preprocess, Samples, Limits, CacheTable, Rule]
    assert [key for table in tables + OPTIONS for key in keys_of(table) if f"\n| `{key}` |" not in reference] == []


def test_every_key_and_flag_has_a_description():
    lacking = [
        f"{model.__name__}: {header} {key.name}"
        for model in (Recipe, Limits, SettingsFile, Target, *OPTIONS)
        for header, keys in tables_of(model).items()
        for key in keys
        if not key.description
    ]
    for command in commands():
        described = {"": command.summary, **command.arguments}
        lacking += (f"{command.name} {written}" for written, text in described.items() if not text)
    assert lacking == []


def test_the_variables_of_the_reference_are_those_that_the_product_reads():
    sources = [path for package in ("buildsys", "cache") for path in (ROOT / package).rglob("*.py")]
    read = variables_in(path.read_text() for path in sources if path.parent.name != "reference")
    assert read == {name for name, _ in variables()} - {"CI"}


def test_the_manual_names_no_other_variable():
    code = (path.read_text() for package in ("toolchains", "benchmarks") for path in (ROOT / package).rglob("*.py"))
    known = {name for name, _ in variables()} | variables_in(code)
    named = variables_in((ROOT / each).read_text() for each in manual.PAGES)
    assert {name for name in named - known if not re.match(r"MODELMAKE_(REAL_)?SDK_", name)} == set()
