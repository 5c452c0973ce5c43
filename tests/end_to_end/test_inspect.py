import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from buildsys.commands import inspect
from tests.models import TfliteModel
from tests.project import EXAMPLE, ROOT
from tests.random_graphs import Case
from toolchains.errors import Mistake
from toolchains.placement.legalizing.search import REWRITES


def report(path, target=None):
    return json.loads(inspect.run(str(path), target, as_json=True))


@pytest.fixture
def grouped(project, monkeypatch):
    monkeypatch.chdir(project.root)
    model = Case(1)
    project.write("m.tflite", model.finish(model.groups()).packed())
    return project


def test_it_needs_no_project_no_environment_and_no_heavy_import(grouped, tmp_path):
    (grouped / "dodo.py").unlink()
    env = {"MODELMAKE_ENVS_DIR": str(tmp_path / "envs"), "PYTHONPROFILEIMPORTTIME": "1"}
    printed = grouped.modelmake("inspect", "m.tflite", env=env)
    assert "does not load: Didn't find op for builtin opcode 'CONV_2D' version '6'" in printed
    assert "only its compiler (vela) can tell" in printed
    assert "predicted" in printed
    assert not {"numpy", "onnx", "tensorflow", "ai_edge_litert"} & set(printed.split())
    assert not (tmp_path / "envs").exists() and not grouped.store.exists()


@pytest.mark.parametrize(("target", "compiler"), [("qcs6490", "qnn"), ("rk3588", "rknn")])
def test_a_target_that_takes_only_onnx_offers_a_build_of_a_tflite_file(grouped, target, compiler):
    found = report("m.tflite", target)
    assert "it must be converted first" in found["summary"] and "modelmake init" in found["next"]
    assert report(EXAMPLE / "digits.onnx", target)["summary"] == f"only its compiler ({compiler}) can tell"


def test_a_refusal_that_a_build_cures_says_so(grouped):
    found = report("m.tflite", "voxl2-nnapi")
    assert (found["oldest_runtime"], found["placement"]["loads"]) == ("2.9", False)
    assert 'the exact rewrite "groups"' in found["placement"]["refusals"][0]["fix"]
    assert (found["after_build"]["loads"], found["after_build"]["cpu_ops"]) == (True, 0)


def test_a_project_can_set_the_runtime_and_add_rules(grouped):
    grouped.write("targets/newer.toml", 'extends = "voxl2-nnapi"\nruntime = "2.10"')
    assert report("m.tflite", "newer")["placement"]["loads"]
    grouped.write(
        "targets/mine.toml",
        """
        extends = "imx8mp"
        [accelerator.rules.narrow]
        ops = ["CONV_2D"]
        when = "output.shape[3] < 64"
        reason = "{op} v{version} is too narrow"
        fix = "widen it"
        """,
    )
    (refusal,) = report("m.tflite", "mine")["placement"]["refusals"]
    assert (refusal["reason"], refusal["fix"]) == ("CONV_2D v6 is too narrow", "widen it")


def test_the_manual_s_target_is_valid_and_the_manual_has_every_rewrite(grouped):
    rules, manual = ((ROOT / f"docs/{page}.md").read_text() for page in ("rules", "rewrites"))
    grouped.write("targets/mine.toml", rules.split("```toml\n")[1].split("```")[0])
    assert report("m.tflite", "mine")["placement"]["loads"]
    assert [each.name for each in REWRITES if f"`{each.name}`" not in manual] == []


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("runtime = 2.10", "mine.toml:2: runtime must be in quotes"),
        ('runtime = "newest"', "mine.toml:2: runtime is not a version"),
        ('runtime = "1.2"', "mine.toml:2: mine has the runtime 1.2"),
        ('accelerator.rule_sets = ["npu"]', 'mine.toml:2: rule_sets in .* has the unknown name "npu"'),
        ('[accelerator.rules.a]\nreason = "r"\nops = "conv_2d"', 'mine.toml:4: .* Did you mean "CONV_2D"'),
        ('[accelerator.rules.a]\nreason = "r"\nwhen = "stride > 1"', 'mine.toml:4: when .* Did you mean "stride_'),
    ],
)
def test_a_mistake_in_a_target_names_its_line(grouped, lines, message):
    grouped.write("targets/mine.toml", f'extends = "imx8mp"\n{lines}')
    with pytest.raises(Mistake, match=message):
        report("m.tflite", "mine")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04", "a zip archive"),
        (b"just some text", "not a TFLite or ONNX model"),
    ],
)
def test_what_is_not_a_model_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "m.tflite").write_bytes(content)
    with pytest.raises(Mistake, match=message):
        report(tmp_path / "m.tflite")


def test_an_onnx_model_is_described_and_its_placement_left_to_a_build():
    found = report(EXAMPLE / "digits.onnx", "imx8mp")
    assert (found["precision"], found["placement"]["evidence"]) == ("fp32", "unknown")
    assert found["inputs"][0]["shape"] == [1, 1, 8, 8]
    assert {"op": "Conv", "version": 11, "count": 2} in found["operators"]
    assert "only a build can tell" in found["summary"]


def test_a_quantized_onnx_input_has_its_scale(tmp_path):
    graph = helper.make_graph(
        [helper.make_node("DequantizeLinear", ["x", "scale", "zero"], ["y"])],
        "g",
        [helper.make_tensor_value_info("x", TensorProto.INT8, ["batch", 2])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.float32(0.5), "scale"), numpy_helper.from_array(np.int8(-3), "zero")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7), tmp_path / "m.onnx")
    found = report(tmp_path / "m.onnx")
    assert found["inputs"] == [{"name": "x", "shape": [None, 2], "dtype": "int8", "scale": 0.5, "zero_point": -3}]
    assert (found["precision"], found["oldest_runtime"]) == ("int8", "1.6")


def test_the_boards_own_answers_come_out_of_the_rules(shared):
    ssd = report(shared / "models/mobilenetv1_nnapi_quant.tflite", "voxl2-nnapi")["placement"]
    assert (ssd["evidence"], ssd["accelerator_ops"], ssd["cpu_ops"], ssd["partitions"]) == ("predicted", 63, 1, 1)
    deeplab = report(shared / "models/deeplabv3_257_mv_gpu.tflite", "imx8mp-nnapi")
    assert (deeplab["precision"], deeplab["placement"]["partitions"]) == ("fp32", 2)
    refusals = [(each["op"], each["reason"]) for each in deeplab["placement"]["refusals"]]
    assert refusals == [("RESIZE_BILINEAR", "Operator refused due performance reasons.")] * 3


@pytest.mark.parametrize("name", ["yolov8n_int8_224", "kws_ref_model_float32"])
def test_a_dynamic_range_file_is_told_to_start_from_the_float_model(shared, name):
    for target in ("voxl2-nnapi", "imx8mp", "imx93"):
        text = " ".join(inspect.run(str(shared / f"models/{name}.tflite"), target, as_json=False).split())
        assert "dynamic-int8" in text
        assert "start from the float model" in text


def test_the_owner_of_a_float_file_is_told_that_a_build_quantizes_it(grouped):
    model, shape = TfliteModel(), (1, 8, 8, 4)
    model.conv(model.input(shape), shape, output="y")
    model.save("float.tflite")
    printed = inspect.run("float.tflite", "imx93", as_json=False)
    assert "imx93: it must be quantized first" in printed and "no fp32" not in printed
    assert printed.endswith("To build it: modelmake init float.tflite --target imx93 --samples FOLDER")
    assert report("float.tflite", "cpu")["quantizing"] is None
