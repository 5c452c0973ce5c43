import pytest

from buildsys.conformance import Conformance
from tests.end_to_end.test_inspect import report


@pytest.mark.heavy
class TestEthosU55(Conformance):
    target = "ethos-u55-128"


def test_a_file_from_vela_is_recognised_and_is_no_source(project, shared):
    path = shared / "models/person_detect_vela.tflite"
    made = report(path)["compiled"]
    assert (made["op"], made["npu"]) == ("ethos-u", "Ethos-U")
    assert report(path, made["config"])["compiled_for_target"] is True
    assert report(path, "ethos-u85-128")["compiled_for_target"] is False
    project.write("m.tflite", path.read_bytes())
    project.recipe('targets = "cpu"\nsource.path = "m.tflite"')
    assert "m.tflite is already compiled by Vela" in project.doit(status=3)
