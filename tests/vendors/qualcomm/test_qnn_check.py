"""What is said of a Qualcomm recipe, or of a context binary, before anything is installed."""

import json

import onnx
import pytest
from onnx import TensorProto, helper

from buildsys.execute.environments import needed_by


@pytest.fixture(autouse=True)
def for_qualcomm(here):
    here.edit("imx93", "qcs6490")


@pytest.mark.parametrize(("runtime", "name"), [(None, "qnn"), ("2.48.40", "qnn-2.48"), ("2.100", "qnn")])
def test_the_runtime_picks_the_newest_compiler_that_is_no_newer(here, variants, runtime, name):
    if runtime:
        here.append(f'[target.qcs6490]\nruntime = "{runtime}"')
    (compiler,) = {each for each in needed_by(variants()["qcs6490:int8"]) if each.name.startswith("qnn")}
    assert (compiler.name, compiler.licence) == (name, "Qualcomm's AI Stack License")


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ('[target.qcs6490]\nruntime = "2.9"', "put QAIRT 2.47 or later on the board"),
        ('[target.qcs6490]\nprecision = "fp16"', "qcs6490 has no fp16"),
        ("[compiler]\nhtp_arch = 66", "htp_arch"),
        ('[converter]\ninput_type = "uint16"', 'input_type "uint16" does not suit int8'),
    ],
)
def test_what_the_htp_cannot_do_is_a_mistake(here, modelmake, addition, message):
    here.append(addition)
    assert message in modelmake("check", status=3)


def test_the_qrb5165_is_refused_with_the_targets_that_reach_it(here, modelmake):
    here.edit("qcs6490", "qrb5165")
    printed = modelmake("check", status=3)
    assert "Hexagon v66 has no HTP" in printed and "Fix: use voxl2-nnapi or voxl2-gpu" in printed


def test_int8_needs_calibration_and_fp16_does_not(here, modelmake):
    here.edit('[calibration]\nfiles = "data/calibration"', "")
    assert "int8 needs calibration samples" in modelmake("check", status=3)
    here.edit('["qcs6490"]', '["qcs8550"]\nprecision = "fp16"')
    assert "no mistakes" in modelmake("check")


def write_context(path, binary, source="QNNExecutionProvider", number=None):
    node = helper.make_node(
        "EPContext", ["x"], ["y"], domain="com.microsoft", source=source, ep_sdk_version="v2.50.40.1"
    )
    node.attribute.append(helper.make_attribute("ep_cache_context", binary))
    edges = ([helper.make_tensor_value_info(name, TensorProto.UINT8, [1, 4])] for name in "xy")
    model = helper.make_model(helper.make_graph([node], "main", *edges))
    if number:
        helper.set_model_props(model, {"ep_compatibility_info.QNNExecutionProvider": f"v2:6:2.50:5.50:73:{number}:0:0"})
    onnx.save(model, path)


def fits(modelmake):
    """The targets that are not ruled out."""
    verdicts = json.loads(modelmake("inspect", "m.onnx", "--json"))["targets"].items()
    return {name: each["compiled_for_target"] for name, each in verdicts if each["compiled_for_target"] is not False}


@pytest.mark.parametrize("number", [66, None])
def test_inspect_tells_the_soc_of_a_context_binary_from_others_with_its_htp(here, modelmake, number):
    write_context(here / "m.onnx", b"\0soc_type=QCS8550;arch=73\0", number=number)
    here.write("targets/old-board.toml", 'extends = "qcs8550"\nruntime = "2.48"')
    assert fits(modelmake) == {"qcs8550": True, "qcs9100": None}
    printed = modelmake("inspect", "m.onnx", "--target", "qcs6490")
    assert "not for this target (HTP v68): compiled by QAIRT 2.50 for QCS8550 (HTP v73)" in printed
    assert "precision  hidden in the compiled binary" in printed
    assert "too new for this target (QAIRT 2.48)" in modelmake("inspect", "m.onnx", "--target", "old-board")


def test_inspect_gives_no_target_a_binary_that_fell_back_from_its_soc(here, modelmake):
    write_context(here / "m.onnx", b"\0arch=66\0soc_type=SM8250;arch=68\0", number=21)
    assert fits(modelmake) == {}
    assert "that SoC has no HTP" in modelmake("inspect", "m.onnx", "--target", "qcs6490")


def test_inspect_does_not_take_another_providers_context_for_qualcomms(here, modelmake):
    write_context(here / "m.onnx", b"arch=68", source="OpenVINOExecutionProvider")
    assert json.loads(modelmake("inspect", "m.onnx", "--json"))["compiled"] is None
