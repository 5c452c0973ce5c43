"""Folding a TRANSPOSE into a dense layer's weights changes no output."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from tests.models import TfliteModel
from toolchains.drivers.vela.flatten import fold_transposes
from toolchains.tflite import file, reader

INT8 = {"dtype": "int8", "scale": 0.05}


def flattening(order, rows=1, shared=False, output=False):
    model, shape = TfliteModel(), (1, 2, 3, 4)
    moved = model.op(
        "TRANSPOSE", [model.input(shape, **INT8), model.constant(order)], [shape[axis] for axis in order], **INT8
    )
    flat = model.op("RESHAPE", [moved, model.constant([rows, 24 // rows])], (rows, 24 // rows), **INT8)
    weights = model.constant(np.random.default_rng(0).integers(-9, 9, (5, 24 // rows), np.int8), **INT8)
    given = [flat, *[model.input((1, 24), "other", **INT8)] * shared] if shared else [flat]
    dense = [
        model.op(
            "FULLY_CONNECTED", [each, weights, -1], (rows, 5), ("FullyConnectedOptions", {}), dtype="int8", scale=0.1
        )
        for each in given
    ]
    model.main.outputs = [*dense, *[moved] * output]
    return bytearray(file.pack(model.model))


def result(data):
    interpreter = Interpreter(model_content=bytes(data))
    interpreter.allocate_tensors()
    (given,), (made,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.set_tensor(given["index"], np.random.default_rng(1).integers(-99, 99, given["shape"], np.int8))
    interpreter.invoke()
    return interpreter.get_tensor(made["index"]).tolist()


@pytest.mark.parametrize("order", [[0, 3, 1, 2], [0, 2, 3, 1], [3, 1, 0, 2]])
def test_the_result_is_the_same_and_nothing_reads_the_transpose(order):
    before = result(data := flattening(order))
    assert len(fold_transposes(data)) == 1 and result(data) == before and len(set(before[0])) > 3
    graph = reader.read(data)
    assert graph.nodes[1].input(0) is graph.inputs[0]


@pytest.mark.parametrize("obstacle", [{"rows": 2}, {"shared": True}, {"output": True}])
def test_nothing_is_folded_that_something_else_relies_on(obstacle):
    data = flattening([0, 3, 1, 2], **obstacle)
    assert fold_transposes(data) == [] and data == flattening([0, 3, 1, 2], **obstacle)
