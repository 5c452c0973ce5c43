import json
import re
import shutil

import jsonschema
import pytest
import tomli

from tests import manual, models


def recipe(project, name):
    return tomli.loads((project / f"recipes/{name}.toml").read_text())


def test_the_schema_accepts_the_documented_recipes_and_refuses_mistakes(modelmake):
    schema = json.loads(modelmake("schema"))
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    recipes = [block.text for block in manual.blocks("toml") if block.file.startswith("recipes/")]
    assert len(recipes) > 5
    for text in recipes:
        validator.validate(tomli.loads(text))
    for text in ('targets = ["imx39"]', "converter.calibration_metod = 1", 'target.cpu.compiler.optimise = "Fast"'):
        with pytest.raises(jsonschema.ValidationError):
            validator.validate(tomli.loads(text))


def test_init_fills_the_recipe_in_from_the_model_and_keeps_what_is_there(here, modelmake):
    models.convolution(here / 'models/list "é".onnx', ("batch", 3, 8, 8))
    here.write("dodo.py", "mine = 1\n")
    printed = modelmake("init", 'models/list "é".onnx', "--target", "imx93", "--samples", "data/calibration")
    assert recipe(here, "list-é")["export"] == {"shapes": {"x": [1, 3, 8, 8]}}
    assert recipe(here, "list-é")["source"] == {"path": 'models/list "é".onnx'}
    assert (here / "dodo.py").read_text() == "mine = 1\n"
    assert "add this line to your dodo.py" in printed
    assert "no mistakes" in modelmake("check")
    assert "exists already" in modelmake("init", "models/digits.onnx", status=3)


def test_init_takes_mean_and_std_from_a_quantized_input(here, modelmake):
    model, quantized = models.TfliteModel(), {"dtype": "int8", "scale": 1 / 127.5, "zero_point": -1}
    model.op("RELU", [model.input((1, 4, 4, 3), **quantized)], (1, 4, 4, 3), output="y", **quantized)
    model.save(here / "m.tflite")
    modelmake("init", "m.tflite")
    assert recipe(here, "m")["preprocess"] == {"resize": "stretch", "mean": 127, "std": 127.5}


def test_init_with_no_model_writes_a_project_whose_only_lacks_are_the_files(here, modelmake):
    for path in here.root.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    modelmake("init")
    assert len((here / "dodo.py").read_text().splitlines()) <= 3
    printed = modelmake("check", status=3)
    assert "does not exist" in printed
    assert printed.endswith("\n2 mistakes\n")


def test_init_writes_nothing_for_a_bad_model(here, modelmake):
    here.write("bad.onnx", b"\x08\x07\x3a\xff\x01")
    assert "bad.onnx is truncated" in modelmake("init", "bad.onnx", status=3)
    assert not (here / "recipes/bad.toml").exists()


def test_pin_writes_a_whole_list_for_the_version_asked(here, modelmake):
    assert "ethos-u-vela 5.2.0 -> 5.1.0" in modelmake("pin", "vela", "ethos-u-vela==5.1.0")
    lines = (here / "pins/vela.txt").read_text().splitlines()
    assert lines[:2] == ["# python: 3.12", "# wants: ethos-u-vela==5.1.0"]
    assert any(line.startswith("numpy==") for line in lines)
    assert re.search(r"vela +3.12 +pins/vela.txt +ethos-u-vela 5.1.0", modelmake("pin"))
