"""Taking the casts out of a QDQ model."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

from tests.models import noise
from tests.qdq_models import SAMPLES, Trained, by_onnx_runtime, network
from toolchains.drivers.onnx_to_tflite import qdq
from toolchains.errors import Mistake


def stripped(path):
    model = onnx.load(path)
    model.ir_version = 10
    return qdq.strip(model), model


def run(model, values):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": values})[0]


def test_the_activations_that_onnx_runtime_folded_into_scales_come_back(tmp_path):
    network(path := tmp_path / "m.onnx")
    original = stripped(path)[1]
    by_onnx_runtime(path, per_channel=True)
    assert {"Relu", "Clip"}.isdisjoint(node.op_type for node in onnx.load(path).graph.node)
    _, model = stripped(path)
    assert [node.op_type for node in model.graph.node if node.op_type in ("Relu", "Clip")] == ["Relu", "Clip"]
    expected = run(original, SAMPLES[:1])
    np.testing.assert_allclose(run(model, SAMPLES[:1]), expected, atol=0.02 * np.abs(expected).max())


def test_pytorchs_cast_and_clip_between_the_casts_become_real_limits(tmp_path):
    model = Trained()
    scale = [model.constant("step", np.float32(0.01)), model.constant("zero", np.uint8(27))]
    model.op("Cast", [model.op("QuantizeLinear", ["x", *scale], "q")], "cast", to=TensorProto.UINT8)
    model.op("Clip", ["cast", model.constant("low", np.uint8(0)), model.constant("high", np.uint8(127))], "clipped")
    model.op("DequantizeLinear", ["clipped", *scale], "y")
    model.save(tmp_path / "m.onnx")
    scales, bare = stripped(tmp_path / "m.onnx")
    assert scales.tensors["clipped"] == (np.float32(0.01), 27 - 128, 8)
    np.testing.assert_allclose(run(bare, SAMPLES[:1]), SAMPLES[:1].clip(-0.27, 1), atol=1e-6)


def test_float_weights_are_rounded_as_in_training(tmp_path):
    model, weights = Trained(), noise(8, 4)
    model.op("MatMul", ["x", model.weights("w", weights, axis=1)], "y")
    model.save(tmp_path / "m.onnx", (8, 8))
    source = onnx.load(tmp_path / "m.onnx")
    source.ir_version = 10
    scales, bare = stripped(tmp_path / "m.onnx")
    np.testing.assert_allclose(scales.constants[0].steps, np.abs(weights).max(0, keepdims=True) / 127.5)
    np.testing.assert_allclose(run(bare, np.eye(8, dtype="f")), scales.constants[0].counts * scales.constants[0].steps)
    np.testing.assert_allclose(run(bare, np.eye(8, dtype="f")), weights, atol=0.51 * np.abs(weights).max() / 127.5)


@pytest.mark.parametrize(
    ("step", "said"),
    [([0.1, 0.2, 0.3], '"x" has a scale for each channel'), (0, '"x" has a scale that is not a positive number')],
)
def test_a_scale_that_tflite_cannot_hold_is_named(tmp_path, step, said):
    model = Trained()
    model.fake("x", step, np.zeros(np.shape(step), np.int8), "y")
    model.save(tmp_path / "m.onnx")
    with pytest.raises(Mistake, match=said):
        stripped(tmp_path / "m.onnx")


def test_integer_operators_are_refused_with_the_format_to_use(tmp_path):
    network(tmp_path / "m.onnx")
    by_onnx_runtime(tmp_path / "m.onnx", quant_format=onnxruntime.quantization.QuantFormat.QOperator)
    with pytest.raises(Mistake, match=r"(?s)computes QLinearConv .*Fix: export it in the QDQ format"):
        stripped(tmp_path / "m.onnx")
