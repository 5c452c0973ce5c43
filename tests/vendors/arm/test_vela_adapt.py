"""The rewrites for an older Vela change no output."""

import itertools

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from tests.models import TfliteModel
from toolchains.formats.tflite import file, reader, writer
from toolchains.vendors.arm.vela.adapt import adapted

INT8 = {"dtype": "int8", "scale": 0.05}


def flattening(order, rows=1, output=False):
    model, shape = TfliteModel(), (1, 2, 3, 4)
    moved = model.op(
        "TRANSPOSE", [model.input(shape, **INT8), model.constant(order)], [shape[axis] for axis in order], **INT8
    )
    flat = model.op("RESHAPE", [moved, model.constant([rows, 24 // rows])], (rows, 24 // rows), **INT8)
    weights = model.constant(np.random.default_rng(0).integers(-9, 9, (5, 24 // rows), np.int8), **INT8)
    options = ("FullyConnectedOptions", {})
    dense = model.op("FULLY_CONNECTED", [flat, weights, -1], (rows, 5), options, dtype="int8", scale=0.1)
    model.main.outputs = [dense, *[moved] * output]
    return file.pack(model.model)


def result(data):
    interpreter = Interpreter(model_content=bytes(data))
    interpreter.allocate_tensors()
    (given,), (made, *_) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.set_tensor(given["index"], np.random.default_rng(1).integers(-99, 99, given["shape"], np.int8))
    interpreter.invoke()
    return interpreter.get_tensor(made["index"]).tolist()


def after(data, can_transpose=True):
    """The nodes, once the result is seen to be the same."""
    done = adapted(graph := reader.read(data), can_transpose)
    assert result(file.pack(writer.write(data, graph, done.graph))) == result(data)
    assert np.unique(result(data)).size > 3
    return done.graph.nodes


@pytest.mark.parametrize("order", [[0, 3, 1, 2], [0, 2, 3, 1], [3, 1, 0, 2]])
def test_a_transpose_before_a_dense_layer_goes(order):
    assert "TRANSPOSE" not in [node.op for node in after(flattening(order))]


@pytest.mark.parametrize("obstacle", [{"rows": 2}, {"output": True}])
def test_it_stays_where_something_else_relies_on_it(obstacle):
    assert after(flattening([0, 3, 1, 2], **obstacle), can_transpose=False)[0].op == "TRANSPOSE"


@pytest.mark.parametrize("shape", [(1, 3, 4, 5), (2, 3, 1, 4), (2, 3, 4, 5)])
def test_every_order_becomes_swaps_of_height_and_width(shape):
    for order in itertools.permutations(range(4)):
        model = TfliteModel()
        given = [model.input(shape, **INT8), model.constant(list(order))]
        model.op("TRANSPOSE", given, [shape[axis] for axis in order], output="y", **INT8)
        swaps = [node for node in after(file.pack(model.model)) if node.op == "TRANSPOSE"]
        assert all(node.data.shape[0] == 1 and node.input(1).values == (0, 2, 1, 3) for node in swaps)
        assert len(swaps) == 1 or (shape[0], order) not in ((1, (0, 3, 1, 2)), (1, (0, 2, 3, 1)))
