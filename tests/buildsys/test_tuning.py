"""Writing a search's result into a recipe."""

from types import SimpleNamespace

import pytest
import tomli

from buildsys.commands.tune import trade_offs
from buildsys.project import plan
from buildsys.tuning import writing
from buildsys.tuning.trials import Trial
from toolchains.errors import ToolFailure
from toolchains.samples.select import halved

CHANGES = {"precision": "int16x8", "converter.per_channel": True, "converter.keep_float": ['a "b"', "c"]}
BASE = 'source.path = "models/digits.onnx" # ours\ncalibration.files = "data/calibration"\n'


def tuned(here, text, encoding="utf-8"):
    here.write("recipes/a.toml", text.encode(encoding))
    recipe = plan.open_here().recipes["a"]
    changed = writing.edits(recipe, recipe.variants[0], CHANGES)
    writing.write(here / "recipes/a.toml", changed)
    return writing.lines(changed), (here / "recipes/a.toml").read_bytes().decode(encoding)


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "converter.per_channel = false # why\n",
        "converter = { per_channel = false } # why\n",
        "[converter] # why\nper_channel = false\n\n[validate]\nlimit = 5\n",
        "[target.cpu] # why\nconverter = { per_channel = false }\n",
        "[target.cpu.converter]\nper_channel = false # why\n[validate]\nlimit = 5",
        'target.imx93.bsp = "6.6.36" # why\n',
    ],
)
def test_the_settings_reach_their_target_and_no_other_however_the_recipe_is_laid_out(here, variants, rest):
    _, text = tuned(here, f'# top\ntargets = ["cpu", "imx93"]\n{BASE}{rest}')
    found = variants("a")
    assert list(found) == ["cpu:int16x8", "imx93:int8"]
    ours, other = (each.choices["quantize"].options for each in found.values())
    assert (ours.per_channel, ours.keep_float, other.keep_float) == (True, ['a "b"', "c"], [])
    assert all(comment in text for comment in ("# top", "# ours", *["# why"] * bool(rest)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_with_one_target_is_edited_in_place_and_saved_as_it_was(here, encoding):
    before = f'targets = "cpu"\nprecision = ["int8", "fp32"] # é\n{BASE}[converter]\nper_channel = false # why\n'
    lines, text = tuned(here, before.replace("\n", "\r\n"), encoding)
    after = before.replace('"int8"', '"int16x8"').replace("false", "true") + 'keep_float = ["a \\"b\\"", "c"]\n'
    assert text == after.replace("\n", "\r\n")
    assert tomli.loads(lines) == {key: tomli.loads(after)[key] for key in ("precision", "converter")}


def test_each_trial_that_cannot_be_built_has_its_reason(here):
    planned, error = plan.open_here().recipes["digits"].variants[0], ToolFailure("Vela refuses HARD_SWISH\nFix: x")
    failed = [Trial({"precision": each}, planned, None, error, "compile") for each in ("int16x8", "int16")]
    _, *lines = trade_offs(SimpleNamespace(done={(str(each.changes), 0): each for each in failed}), None)
    assert lines == ["Failed with precision = int16x8, and 1 other trial:\n  Vela refuses HARD_SWISH"]


def test_the_halves_share_no_sample_and_each_gets_both_of_two_alternating_classes():
    first, second = (halved(range(100), half) for half in (0, 1))
    assert sorted(first + second) == list(range(100)) and len(first) == 50
    assert 20 <= sum(index % 2 for index in first) <= 30


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["digit"], 'Did you mean "digits"?'),
        (["digits", "--target", "cpu"], 'digits has no target "cpu"'),
        (["digits", "--minutes", "0"], "more than 0"),
        (["a"], "no samples to measure on"),
    ],
)
def test_a_wrong_request_is_explained(here, modelmake, arguments, message):
    here.recipe('targets = "cpu"\nprecision = "fp32"\nsource.path = "models/digits.onnx"')
    assert message in modelmake("tune", *arguments, status=3)
