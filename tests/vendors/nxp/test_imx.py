"""The i.MX targets: their conformance, their BSPs, and the logs of their boards."""

import pytest
import tomli

from buildsys.conformance import Conformance
from tests.end_to_end.test_inspect import report
from tests.sdks import point_at
from tests.stand_ins import neutron_converter
from tests.toolchains.test_logs import one, proved
from toolchains.vendor import data_files

BSPS = tomli.loads(data_files("targets")["imx93"].read_text())["bsps"]


@pytest.mark.heavy
class TestVela(Conformance):
    target = "imx93"


@pytest.mark.heavy
class TestLegalize(Conformance):
    target = "imx8mp"


@pytest.mark.heavy
@pytest.mark.sdk
class TestNeutron(Conformance):
    target = "imx95"

    @classmethod
    def variables(cls, folder):
        return point_at("neutron", neutron_converter.install(folder / "bin").parent)


@pytest.mark.heavy
@pytest.mark.parametrize("bsp", BSPS)
def test_each_bsp_compiles_with_its_own_vela(built, bsp):
    built.append(f'[target.imx93]\nbsp = "lf-{bsp}_1.0.0"')
    version = BSPS[bsp]["compiler"]["version"]
    assert ("compile/compile" in built.ran()) == (version != "4.3.0")
    manifest = built.manifest()
    assert any(tool["versions"].get("ethos-u-vela") == version for tool in manifest["tools"].values())
    assert manifest["metrics"]["npu_cycles"] > 0
    # These versions cannot transpose the feature map before it is flattened, so that is folded into the weights.
    assert manifest["placement"]["cpu_ops"] == 0


def test_a_compiled_file_says_what_it_is_for(built):
    path = built / "build/digits/imx93-int8/digits.tflite"
    found = report(path)
    assert found["compiled"]["config"] == "ethos-u65-256"
    fitting = [name for name, each in found["targets"].items() if each["compiled_for_target"]]
    assert fitting == ["ethos-u65-256", "imx93"]
    assert found["targets"]["imx8mp"]["placement"]["loads"] is False


def test_a_hang_is_only_likely_and_the_host_converter_is_its_fix(logs):
    run = one(logs["imx95-neutron-hang"])
    assert not run.npu_proved
    assert "hung" not in proved(run)
    assert "hung or crashed" in run.likely[0]
    assert "neutron-converter --target imx95" in run.fixes[0]


def test_float_input_is_proved_and_float_weights_only_likely(logs):
    run = one(logs["imx8mp-nnapi-deeplab"])
    assert [(refusal.op, refusal.times) for refusal in run.refusals] == [("RESIZE_BILINEAR", 3)]
    assert "11: The input is float32" in proved(run)
    assert any("whole model is float" in text for text in run.likely)
    assert any("--target imx8mp-nnapi" in text for text in run.fixes)
