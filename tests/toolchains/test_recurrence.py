import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from toolchains.formats.onnx import graph, recurrence

STEPS, BATCH, DEPTH, SIZE = 4, 2, 3, 5
KINDS = [("RNN", 1, {}), ("LSTM", 4, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1})]


def layer(kind, gates, direction, with_state, **attributes):
    random, ways = np.random.default_rng(0), 1 + (direction == "bidirectional")
    weights = {"w": (ways, gates * SIZE, DEPTH), "r": (ways, gates * SIZE, SIZE), "b": (ways, 2 * gates * SIZE)}
    states = ["h", "c"][: 1 + (kind == "LSTM")]
    shapes = {"x": (STEPS, BATCH, DEPTH)} | dict.fromkeys(states * with_state, (ways, BATCH, SIZE))
    values = {name: random.normal(size=shape).astype(np.float32) for name, shape in (shapes | weights).items()}
    outputs = ["y", *(f"next_{each}" for each in states)]
    given = ["x", *weights, "", *states * with_state]
    made = helper.make_graph(
        [helper.make_node(kind, given, outputs, hidden_size=SIZE, direction=direction, **attributes)],
        "g",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(values.pop(name), name) for name in weights],
    )
    return helper.make_model(made, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), values


def run(model, values):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, values)


@pytest.mark.parametrize(("kind", "gates", "attributes"), KINDS)
def test_an_unrolled_layer_gives_the_same_sequence_and_states(kind, gates, attributes):
    for direction, with_state in itertools.product(("forward", "reverse", "bidirectional"), (False, True)):
        model, values = layer(kind, gates, direction, with_state, **attributes)
        wanted = run(model, values)
        assert recurrence.unroll(model) == ["wrote out the steps of 1 recurrent layer"]
        assert kind not in graph.operators(model)
        for found, want in zip(run(model, values), wanted, strict=True):
            np.testing.assert_allclose(found, want, atol=1e-5, strict=True)


def test_a_layer_that_clips_its_gates_stays_as_it_is():
    model, values = layer("LSTM", 4, "forward", True, clip=0.5)
    wanted = run(model, values)
    assert recurrence.unroll(model) == []
    np.testing.assert_array_equal(run(model, values)[0], wanted[0])
