"""Runs one operator of a model by itself, so that the values between operators can be read and changed."""

import copy
from collections.abc import Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from toolchains import parallel, scales
from toolchains.formats.tflite import file, repair
from toolchains.formats.tflite.runner import Array


def is_possible(model: Any) -> bool:
    """A loop or a variable ties operators together."""
    return len(model.subgraphs) == 1 and not repair.stateful(model)


def computed_inputs(model: Any, operator: Any) -> list[int]:
    """An empty constant has no data either, so that cannot tell them apart."""
    main = model.subgraphs[0]
    computed = {*main.inputs, *(index for each in main.operators for index in each.outputs)}
    return [index for index in dict.fromkeys(operator.inputs) if index in computed]


def scale_of(tensor: Any) -> tuple[float, int]:
    """Gives the step and the zero point, as `toolchains.scales` takes them."""
    steps = file.scales_of(tensor)
    return (steps[0], int(tensor.quantization.zeroPoint[0])) if steps else (0, 0)


def alone(model: Any, operator: Any) -> Any:
    """Gives a model of that one operator, which takes its `computed_inputs`. Its tensors are copies."""
    used = [index for index in dict.fromkeys((*operator.inputs, *operator.outputs)) if index >= 0]
    places = {index: place for place, index in enumerate(used)} | {-1: -1}
    tensors, buffers = [copy.copy(model.subgraphs[0].tensors[index]) for index in used], [schema.BufferT()]
    for tensor in tensors:
        buffers.append(model.buffers[tensor.buffer])
        tensor.buffer = len(buffers) - 1
    only = copy.copy(operator)
    only.inputs, only.outputs = ([places[index] for index in side] for side in (operator.inputs, operator.outputs))
    only.opcodeIndex, inputs = 0, [places[index] for index in computed_inputs(model, operator)]
    main = schema.SubGraphT(tensors=tensors, inputs=inputs, outputs=only.outputs, operators=[only])
    codes = [model.operatorCodes[operator.opcodeIndex]]
    return schema.ModelT(version=model.version, operatorCodes=codes, subgraphs=[main], buffers=buffers)


class Kernel:
    """A model that any thread may run. Raises ValueError or RuntimeError if LiteRT refuses it."""

    def __init__(self, model: Any) -> None:
        self._edges = model.subgraphs[0].inputs, model.subgraphs[0].outputs
        self._data = file.pack(model)
        self._idle = [self._opened()]

    def _opened(self) -> Any:
        interpreter = Interpreter(model_content=self._data)
        try:
            interpreter.allocate_tensors()
        except RuntimeError:  # XNNPACK takes some nodes and then fails to prepare them.
            plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            interpreter = Interpreter(model_content=self._data, experimental_op_resolver_type=plain)
            interpreter.allocate_tensors()
        return interpreter

    def __call__(self, given: Sequence[Array]) -> list[Array]:
        with parallel.borrowed(self._idle, self._opened) as interpreter:
            for index, values in zip(self._edges[0], given, strict=True):
                interpreter.set_tensor(index, values)
            interpreter.invoke()
            return [interpreter.get_tensor(index) for index in self._edges[1]]


def encoded(model: Any, index: int, values: Array) -> Array:
    """Puts real values in the type and the shape of that tensor."""
    tensor = model.subgraphs[0].tensors[index]
    return scales.encode(values, file.type_of(tensor), *scale_of(tensor)).reshape(file.shape_of(tensor))
