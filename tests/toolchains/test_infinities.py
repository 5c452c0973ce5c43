import numpy as np
import onnx
import pytest

from tests.models import noise, onnx_model
from toolchains.formats.onnx import graph, infinities
from toolchains.samples import stream
from toolchains.steps.onnx import repairs

MASKED = [("Add", ["x", "k"], "m"), ("Softmax", ["m"], "y")]


def made_finite(nodes, constant):
    onnx_model("model.onnx", nodes, {"x": (4, 4)}, ["y"], {"k": np.float32(constant)})
    model = onnx.load("model.onnx")
    graph.strip(model)
    onnx.save(model, "model.onnx")
    stream.write("samples.bin", [[noise(4, 4, seed=seed) * 10] for seed in range(4)], [{"name": "x"}])
    return repairs.make_finite()["rewrites"], onnx.load("result.onnx")


@pytest.mark.parametrize("value", [-np.inf, np.finfo(np.float32).min, -10000])
def test_a_mask_becomes_just_large_enough_for_the_values_that_it_masks(tmp_path, monkeypatch, value):
    monkeypatch.chdir(tmp_path)
    rewrites, model = made_finite(MASKED, np.triu(np.full((4, 4), value), 1))
    assert rewrites == ["put 64 in the place of infinity in 1 constant, and checked the outputs"]
    assert not list(infinities.stand_ins(model))


def test_a_large_value_that_is_meant_stays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rewrites, model = made_finite([("Mul", ["x", "k"], "y")], -32768)
    assert (rewrites, model) == ([], onnx.load("model.onnx"))
