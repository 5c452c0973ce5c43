"""Small models made to order."""

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper, numpy_helper

from toolchains.formats.tflite import file, reader


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def onnx_model(path, nodes, inputs, outputs, weights=(), opset=17, **saving):
    """Each node is (operator, inputs, output) and perhaps its attributes. `inputs` maps names to shapes."""
    graph = helper.make_graph(
        [
            helper.make_node(op, given, [result] if isinstance(result, str) else result, **dict(*more))
            for op, given, result, *more in nodes
        ],
        "test",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in dict(weights).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), path, **saving)


def convolution(path, shape=(1, 3, 8, 8), **saving):
    node = ("Conv", ["x", "w"], "y", {"kernel_shape": [3, 3], "pads": [1] * 4})
    onnx_model(path, [node], {"x": shape}, ["y"], {"w": noise(4, 3, 3, 3)}, **saving)


class TfliteModel:
    def __init__(self):
        self.model, self.main = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.main]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.main.tensors, self.main.operators, self.main.inputs, self.main.outputs = [], [], [], []

    def tensor(self, shape, name=None, dtype="float32", scale=None, zero_point=0, axis=0):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = (name or f"t{len(self.main.tensors)}").encode(), list(shape)
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if scale:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.atleast_1d(scale).tolist()
            tensor.quantization.zeroPoint = [zero_point] * np.size(scale)
            tensor.quantization.quantizedDimension = axis
        self.main.tensors.append(tensor)
        return len(self.main.tensors) - 1

    def input(self, shape, name="x", **quantization):
        self.main.inputs.append(self.tensor(shape, name, **quantization))
        return self.main.inputs[-1]

    def constant(self, values, **quantization):
        values = np.asarray(values, np.int32) if isinstance(values, list | int) else values
        index = self.tensor(values.shape, **quantization)
        file.set_values(self.model, self.main.tensors[index], values)
        return index

    def op(self, name, inputs, shape, options=None, output=None, **quantization):
        """`options` is the name of their table, and their values. A list of shapes gives a list of outputs."""
        operator = schema.OperatorT()
        operator.opcodeIndex, operator.inputs = file.code_index(self.model, name), list(inputs)
        shapes = shape if shape and isinstance(shape[0], tuple) else [shape]
        operator.outputs = [self.tensor(each, output, **quantization) for each in shapes]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options[0])
            operator.builtinOptions = getattr(schema, f"{options[0]}T")(**options[1])
        self.main.operators.append(operator)
        if output:
            self.main.outputs.append(operator.outputs[0])
        return operator.outputs if shapes is shape else operator.outputs[0]

    def conv(self, source, shape, output=None):
        """1x1, keeping the shape."""
        weights, bias = self.constant(noise(shape[-1], 1, 1, shape[-1]) / 2), self.constant(noise(shape[-1]) / 4)
        return self.op(
            "CONV_2D", [source, weights, bias], shape, ("Conv2DOptions", {"strideH": 1, "strideW": 1}), output
        )

    def packed(self, versions=True):
        if versions:
            file.raise_versions(self.model)
        return file.pack(self.model)

    def with_unused_codes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), reader.MARK)
        return builder.Output()

    def graph(self):
        return reader.read(self.packed())

    def save(self, path):
        file.save(self.model, str(path))
        return str(path)


def run_in_litert(path, *inputs):
    """As a user's own program would, with nothing of ours: real values in, real values out."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for tensor, values in zip(interpreter.get_input_details(), inputs, strict=True):
        scale, zero_point = tensor["quantization"]
        if scale:
            limits = np.iinfo(tensor["dtype"])
            values = np.clip(np.rint(values / scale + zero_point), limits.min, limits.max)
        interpreter.set_tensor(tensor["index"], values.astype(tensor["dtype"]))
    interpreter.invoke()
    return [
        (interpreter.get_tensor(each["index"]).astype(np.float32) - each["quantization"][1])
        * (each["quantization"][0] or 1)
        for each in interpreter.get_output_details()
    ]
