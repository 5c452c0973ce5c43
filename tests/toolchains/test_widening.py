import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.models import noise, onnx_model
from toolchains.formats.onnx import graph, widening
from toolchains.formats.onnx.runtime import Runtime


@pytest.mark.parametrize("kind", [TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE])
@pytest.mark.parametrize("float32_edges", [True, False])
def test_weights_constants_casts_and_branches_all_become_float32(tmp_path, monkeypatch, kind, float32_edges):
    monkeypatch.chdir(tmp_path)
    dtype, edge = helper.tensor_dtype_to_np_dtype(kind), TensorProto.FLOAT if float32_edges else kind
    two, weights = numpy_helper.from_array(np.array([2], dtype)), noise(4, 3).astype(dtype)
    inside = [helper.make_node("Constant", [], ["two"], value=two), helper.make_node("Mul", ["sum", "two"], ["twice"])]
    branch = helper.make_graph(inside, "branch", [], [helper.make_tensor_value_info("twice", kind, (1, 3))])
    nodes = [
        ("Cast", ["x"], "narrow", {"to": kind}),
        ("MatMul", ["narrow", "w"], "product"),
        ("ConstantOfShape", ["shape"], "twos", {"value": two}),
        ("Add", ["product", "twos"], "sum"),
        ("If", ["yes"], "chosen", {"then_branch": branch, "else_branch": branch}),
        ("Cast", ["chosen"], "y", {"to": edge}),
    ]
    onnx_model("model.onnx", nodes, {"x": (1, 4)}, ["y"], {"w": weights, "shape": np.int64([1, 3]), "yes": True})
    model = onnx.load("model.onnx")
    model.graph.input[0].type.tensor_type.elem_type = model.graph.output[0].type.tensor_type.elem_type = edge
    graph.strip(model)
    onnx.save(onnx.shape_inference.infer_shapes(model), "model.onnx")

    assert widening.widen() == {"types": [dtype.name], "precision": "fp32"}
    assert "Cast" not in graph.operators(onnx.load("result.onnx"))
    (found,) = Runtime("result.onnx").run([noise(1, 4)])
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, (noise(1, 4) @ weights.astype(np.float32) + 2) * 2, rtol=1e-5)
