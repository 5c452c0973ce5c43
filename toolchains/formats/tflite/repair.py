"""Mends what converters get wrong. Each repair returns a line for the manifest per kind of change made."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from toolchains.formats.tflite import file
from toolchains.formats.tflite.runner import Details

_RECURRENT = ("LSTM", "RNN", "SVDF")


def close_shapes(model: Any) -> None:
    """Marks no size as open, in a model whose inputs are fixed. Compilers leave any open tensor to the CPU."""
    for tensor in model.subgraphs[0].tensors:
        tensor.shapeSignature = None


def store_shapes(model: Any, details: Sequence[Details]) -> list[str]:
    """Stores the shapes that an interpreter reported in `details` after a run.

    Behind an open dimension the stored shapes are placeholders, which compilers and rewrites would build on.
    """
    main = model.subgraphs[0]
    computed = {*main.inputs, *(index for operator in main.operators for index in operator.outputs)}
    shapes = {each["index"]: list(map(int, each["shape"])) for each in details if each["index"] in computed}
    wrong = [index for index, shape in shapes.items() if shape != file.shape_of(main.tensors[index])]
    for index in wrong:
        tensor = main.tensors[index]
        tensor.shape = shapes[index]
        if tensor.shapeSignature is not None and len(tensor.shapeSignature) != len(tensor.shape):
            tensor.shapeSignature = None
    return [f"stored the true shapes of {len(wrong)} tensors"] if wrong else []


def quantized_dimensions(model: Any) -> list[str]:
    """Old converters gave a bias the channel axis of its weights, which today's runtimes refuse."""
    vectors = (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors if len(file.shape_of(tensor)) == 1)
    wrong = [tensor for tensor in vectors if tensor.quantization and tensor.quantization.quantizedDimension]
    for tensor in wrong:
        tensor.quantization.quantizedDimension = 0
    return [f"set quantized_dimension to 0 on {len(wrong)} vectors"] if wrong else []


def stateful(model: Any) -> list[Any]:
    """Gives the operators of the main graph that read or write a variable."""
    main = model.subgraphs[0]
    variables = {index for index, tensor in enumerate(main.tensors) if tensor.isVariable}
    return [operator for operator in main.operators if variables.intersection(operator.inputs)]


def drop_dead_operators(model: Any) -> None:
    """The quantizer leaves a result that nothing reads in float, behind an integer operator."""
    main, kept = model.subgraphs[0], []
    needed, with_effects = set(main.outputs), stateful(model)
    for operator in reversed(main.operators):
        if not operator.outputs or needed & set(operator.outputs) or operator in with_effects:
            kept.append(operator)
            needed.update(operator.inputs)
    main.operators = kept[::-1]


def settle_state(model: Any) -> list[str]:
    """Makes constants of needless variables, in a model from a stateless source. Returns a warning if any remain.

    An unrolled loop's first state comes out as a variable that nothing writes, which no quantizer can measure.
    """
    main = model.subgraphs[0]
    recurrent = (each for each in main.operators if file.op_name(model, each).endswith(_RECURRENT))
    written = {index for each in recurrent for index in each.inputs}
    written |= {index for each in main.operators for index in each.outputs}
    for index, tensor in enumerate(main.tensors):
        if tensor.isVariable and index not in written:
            tensor.isVariable = False
            if file.values_of(model, tensor) is None:
                file.set_values(model, tensor, np.zeros(file.shape_of(tensor), file.type_of(tensor)))
    if not any(tensor.isVariable for tensor in main.tensors):
        return []
    return ["its recurrent layers keep their state, unlike the source's: call reset_all_variables() before each run"]
