from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.models import noise, onnx_model
from toolchains.errors import Mistake
from toolchains.formats.onnx import graph, opsets

X = {"x": (1, 4, 6, 6)}
NEWER = {
    "only new types": [("Conv", ["x", "w"], "c", {"kernel_shape": [1, 1]}), ("Relu", ["c"], "y")],
    "axes as an input": [("ReduceMean", ["x", "axes"], "m"), ("Squeeze", ["m", "axes"], "y")],
    "equal parts": [("Split", ["x"], ["y", "z"], {"axis": 1, "num_outputs": 2})],
    "defaults written out": [("AveragePool", ["x"], "y", {"kernel_shape": [2, 2], "dilations": [1, 1]})],
    "a resize": [("Resize", ["x", "", "scales"], "y", {"antialias": 0, "mode": "nearest"})],
    "a function": [("Gelu", ["x"], "g"), ("Mish", ["g"], "h"), ("HardSwish", ["h"], "y")],
    "a function with a reduction": [("LayerNormalization", ["x", "gain"], "y")],
}
WEIGHTS = {"w": noise(4, 4, 1, 1), "axes": np.int64([2, 3]), "scales": np.float32([1, 1, 2, 2]), "gain": noise(6)}


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(nodes, before, after):
        used = {name: each for name, each in WEIGHTS.items() if any(name in node[1] for node in nodes)}
        onnx_model("model.onnx", nodes, X, ["y"], used, opset=before)
        model = onnx.shape_inference.infer_shapes(onnx.load("model.onnx"))
        graph.strip(model)
        onnx.save(model, "model.onnx")
        opsets.convert(after)
        return onnx.load(Path("result.onnx"))

    return run


@pytest.mark.parametrize("name", NEWER)
@pytest.mark.parametrize("opset", [13, 17])
def test_a_newer_model_is_lowered_and_gives_the_same_outputs(convert, name, opset):
    assert graph.opset(convert(NEWER[name], 21, opset)) == opset


def test_an_older_model_is_raised(convert):
    assert graph.opset(convert(NEWER["only new types"], 9, 13)) == 13


def test_what_had_no_earlier_form_is_named(convert):
    with pytest.raises(Mistake, match=r'AveragePool did not yet have the attribute "dilations"\nFix: .* opset 17'):
        convert([("AveragePool", ["x"], "y", {"kernel_shape": [2, 2], "dilations": [2, 2]})], 19, 17)


def test_a_conversion_that_changes_the_outputs_is_refused(convert, monkeypatch):
    monkeypatch.setattr(opsets, "_lower_node", lambda node, *_: None)
    with pytest.raises(Mistake, match='changed its output "y"'):
        convert([("Softmax", ["x"], "y", {"axis": 1})], 13, 12)


def test_a_definition_leaves_no_cast_that_depends_on_the_input(convert):
    assert "CastLike" not in graph.operators(convert([("Gelu", ["x"], "y")], 21, 19))
