import codecs
import random

import pytest

from tests.project import DIGITS


def test_every_mistake_in_every_recipe_is_told_at_once(here, modelmake):
    here.recipe("""
        targets = ["imx93", "imx39"]
        precison = "int8"

        [source]
        path = "models/gone.onnx"

        [calibration]
        files = "data/calibration"
        limit = "200"

        [converter]
        calibration_metod = "percentile"

        [compiler]
        optimise = "Fast"

        [validate]
        min_top1_agreement = 98
    """)
    here.recipe("targets = [cpu]", "b")
    assert modelmake("check", status=3).splitlines() == [
        'recipes/a.toml:1: unknown target "imx39". Did you mean "imx93"?',
        'recipes/a.toml:2: unknown key "precison". Did you mean "precision"?',
        "recipes/a.toml:5: models/gone.onnx does not exist.",
        "  Fix: put the model there, or write its path from the project's folder",
        'recipes/a.toml:9: limit in [calibration] cannot be "200": expected a whole number, without quotes',
        'recipes/a.toml:12: unknown key "calibration_metod" in [converter]. Did you mean "calibration_method"?',
        'recipes/a.toml:15: optimise in [compiler] cannot be "Fast". Use one of: Performance, Size',
        "recipes/a.toml:18: min_top1_agreement in [validate] cannot be 98: expected a share from 0 to 1. "
        "Did you mean 0.98?",
        "recipes/b.toml:1: not valid TOML: invalid value",
        "  targets = [cpu]",
        "  Fix: put text between quotes",
        "8 mistakes",
    ]


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ('targets = ["imx93"]', "", 1, "there are no targets"),
        ('targets = ["imx93"]', "targets = []", 1, "at least one value"),
        ("targets =", "target =", 1, 'Did you mean "targets"?'),
        ("[source]", "[sorce]", 3, 'Did you mean "source"?'),
        ('[source]\npath = "models/digits.onnx"', 'source = "models/digits.onnx"', 3, "expected a table"),
        ('path = "models/digits.onnx"', "", 3, "there is no source"),
        ("std = 255", "std = 0", 7, "cannot be 0"),
        ("std = 255", "std = nan", 7, "a finite number"),
        ("std = 255", 'precision = "int8"', 7, "It belongs at the top"),
        ("std = 255", "std = 255\nstd = 1", 8, "set twice"),
        ("std = 255", "resize = \u201cstretch\u201d", 7, "straight quotes"),
        ("[calibration]", "[calibraton]", 9, 'Did you mean "calibration"?'),
        ('[calibration]\nfiles = "data/calibration"', "", 1, "int8 needs calibration samples"),
        ("data/holdout.npz", "data/*.npy", 13, "matches no file"),
        ("data/holdout.npz", "data\\new", 13, "are escapes"),
        ("0.95", "0.95\nmax_cpu_op = 0", 15, 'Did you mean "max_cpu_ops"?'),
        ("0.95", '0.95\n[compiler]\ndriver = "vella"', 16, 'Did you mean "vela"?'),
        ("0.95", '0.95\n[compiler]\ndriver = "onnx"', 16, 'no driver "onnx" for [compiler]'),
        ("0.95", '0.95\n[compiler]\ndriver = "command"', 15, '[compiler] needs the key "run"'),
        ("0.95", '0.95\n[compiler]\ndriver = "command"\nrun = "cc in out"', 17, "expected a list"),
        ("0.95", '0.95\n[compiler]\ndriver = "command"\nrun = ["cc", "{ouput}"]', 17, "Did you mean {output}?"),
        ("0.95", '0.95\n[compiler]\ndriver = "command"\nrun = ["cc"]\ninputs = "gone"', 18, "matches no file"),
        ("0.95", '0.95\n[compiler]\ndriver = "command"\nrun = ["sh", "model.txt"]', 17, "add it to inputs"),
        ("0.95", '0.95\n[compiler]\nversion = "9"', 16, 'no Vela "9"'),
        ("0.95", '0.95\n[converter]\ninput_type = "int16"', 16, "does not suit int8"),
        ("0.95", '0.95\n[target.imx93]\nbsp = "7.0"', 16, 'does not know the BSP "7.0"'),
        ("0.95", "0.95\n[target.cpu]", 15, "has no effect"),
        ("0.95", "0.95\n[target.imx93]\nconverter = { a = 1, \n percentil = 9 }", None, 'Did you mean "percentile"?'),
        ("[source]", 'extends = "digits.toml"\n[source]', 3, 'Did you mean "recipes/digits.toml"?'),
        ("[source]", 'extends = "recipes/digits.toml"\n[source]', 3, "goes in a circle"),
    ],
)
def test_a_mistake_is_told_with_its_line(here, modelmake, old, new, line, message):
    here.edit(old, new)
    printed = modelmake("check", status=3)
    assert message in printed
    if line:
        assert printed.startswith(f"recipes/digits.toml:{line}: ")
        assert printed.endswith("\n1 mistake\n")


def test_an_option_that_suits_only_some_targets_points_to_their_table(here, modelmake):
    here.edit('["imx93"]', '["imx93", "cpu"]')
    here.append('[compiler]\noptimise = "Size"')
    assert "move it to [target.NAME.compiler]" in modelmake("check", status=3)


def test_a_mistake_in_a_base_is_told_once_in_its_own_file(here, modelmake):
    here.recipe(DIGITS + "[compiler]\noptimize = 1", "_base")
    for name in "ab":
        here.recipe('extends = "recipes/_base.toml"', name)
    printed = modelmake("check", status=3)
    assert printed.startswith('recipes/_base.toml:16: unknown key "optimize"')
    assert printed.endswith("\n1 mistake\n")


@pytest.mark.parametrize("name", ["compile", "list", "a:b", "more/Digits"])
def test_a_name_that_cannot_be_a_task_is_refused(here, modelmake, name):
    here.recipe(DIGITS, name)
    assert "Fix: rename the file" in modelmake("check", status=3)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("modelmake.toml", "[cache]\ndri = 'x'", 'modelmake.toml:2: unknown key "dri" in [cache]. Did you mean "dir"?'),
        ("targets/mine.toml", "extends = 'imx9'", 'targets/mine.toml:1: unknown target "imx9"'),
        ("targets/mine.toml", "precisions = 'int8'", 'targets/mine.toml:1: this file needs the key "compiler"'),
        ("pins/vella.txt", "", 'pins/vella.txt: unknown environment "vella". Did you mean "vela"?'),
        ("pins/vela.txt", "\nnumpy", 'pins/vela.txt:2: "numpy" is not pinned'),
        ("recipes/digits.toml", b"# caf\xe9", "recipes/digits.toml:1: this is not UTF-8"),
    ],
)
def test_the_other_files_of_a_project_are_checked_too(here, modelmake, file, text, message):
    here.write(file, text)
    assert message in modelmake("check", status=3)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + DIGITS.encode(),
        DIGITS.replace("\n", "\r\n").encode("utf-16"),
        DIGITS.replace("\n", "\r").encode(),
        DIGITS.replace('"data/calibration"', "'.\\data\\calibration\\'").encode(),
    ],
)
def test_a_recipe_means_the_same_however_it_was_saved(here, variants, saved):
    clean = variants()["imx93:int8"].variant
    here.write("recipes/digits.toml", saved)
    assert variants()["imx93:int8"].variant == clean


def test_no_value_in_any_place_crashes_the_check(here, capsys):
    from buildsys.commands import check
    from toolchains.errors import Mistake

    chance = random.Random(0)
    tables = [
        "",
        "source.",
        "preprocess.",
        "calibration.",
        "validate.",
        "compiler.",
        "export.",
        "target.",
        "target.cpu.",
    ]
    keys = "targets target source precision extends driver files limit path bsp mean run shapes validate compiler"
    values = ["1", "-1.5", '""', '"cpu"', '"command"', "[]", "[[1]]", "{}", "{ a = [] }", "true", "2026-01-01"]
    refused = 0
    for _ in range(300):
        lines = {"targets": '"cpu"', "source.path": '"models/digits.onnx"', "calibration.files": '"data"'}
        for _ in range(2):
            key = chance.choice(tables) + chance.choice(keys.split())
            lines = {each: value for each, value in lines.items() if not each.startswith(key)}
            lines[key] = chance.choice(values)
        here.recipe("\n".join(map(" = ".join, lines.items())), "digits")
        try:
            check.run()
        except Mistake:
            refused += 1
    assert 250 < refused <= 300
