"""Small random ONNX networks, made of the operators and layouts of common vision and audio models."""

import math
import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Network:
    """A seed picks an input, a few blocks and a head. Each block takes a tensor's name, and returns another."""

    def __init__(self, seed):
        self.choose, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.pick(13, 17, 17, 18, 20)
        self.nodes, self.constants, self.inputs, self.blocks = [], [], [], []
        x = self.pick(*[self.picture] * 6, *[self.sound] * 3, self.features, self.features, self.video)()
        for _ in range(self.choose.randint(2, 4)):
            block = self.pick(*self.blocks_for(self.shape(x)))
            self.blocks.append(block.__name__)
            x = block(x)
        head = self.pick(self.bare, self.bare, self.classifier, self.dense, self.scores, self.detector, self.embedding)
        self.blocks.append(head.__name__)
        outputs = [self.op("Identity", each, called=f"y{index}") for index, each in enumerate(head(x))]
        self.model = self.inferred(outputs)

    def samples(self, count):
        found = {}
        for value in self.inputs:
            shape, pixels = (count, *self.shape(value.name)[1:]), value.type.tensor_type.elem_type == TensorProto.UINT8
            # Each sample has a level of its own for each index of each axis, so that averages tell samples apart.
            levels = sum(
                self.numbers.normal(0, 0.3, np.where(np.isin(range(len(shape)), (0, axis)), shape, 1))
                for axis in range(len(shape))
            )
            drawn = np.clip(levels + self.numbers.uniform(-0.6, 0.6, shape), -1, 1)
            found[value.name] = ((drawn + 1) * 127.5).astype(np.uint8) if pixels else drawn.astype(np.float32)
        return found

    def blocks_for(self, shape):
        any_rank = [self.conv, self.conv, self.activation, self.residual, self.branches, self.batch_norm, self.pool]
        if len(shape) == 5:
            return any_rank
        any_rank += [self.separable, self.excite, self.instance_norm, self.group_norm, self.layer_norm, self.padded]
        any_rank += [self.gated, self.halves, self.shuffle, self.resize, self.deconv, self.attention, self.affine]
        if len(shape) == 3:
            return [*any_rank, self.recurrent, self.recurrent, self.causal, self.log_energy]
        return [*any_rank, self.resize, self.pixel_shuffle, self.focus, self.spatial_gate, self.columns]

    # Building

    def pick(self, *choices):
        return self.choose.choice(choices)

    def inferred(self, outputs=()):
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "g", self.inputs, declared, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)

    def shape(self, name):
        graph = self.inferred().graph
        value = next(each for each in (*graph.input, *graph.value_info) if each.name == name)
        return [dim.dim_value for dim in value.type.tensor_type.shape.dim]

    def input(self, *shape, kind=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", kind, (1, *shape)))
        return self.inputs[-1].name

    def op(self, kind, *inputs, called=None, results=1, **attributes):
        """An input that is not a name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = [called or f"{kind.lower()}_{len(self.nodes)}_{index}" for index in range(results)]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs if results > 1 else outputs[0]

    def constant(self, values):
        values = np.asarray(values)
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        self.constants.append(numpy_helper.from_array(values, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape, inputs=None):
        return self.numbers.normal(0, 1.4 / math.sqrt(inputs or math.prod(shape[1:])), shape)

    def near(self, value, *shape):
        return value + self.numbers.uniform(-0.2, 0.2, shape)

    def reduce(self, kind, x, axes, keepdims=1):
        if self.opset >= 18 or kind == "ReduceSum":
            return self.op(kind, x, axes, keepdims=keepdims)
        return self.op(kind, x, axes=axes, keepdims=keepdims)

    def linear(self, x, width):
        depth = self.shape(x)[-1]
        return self.op("Add", self.op("MatMul", x, self.weights(depth, width, inputs=depth)), self.near(0, width))

    def same_conv(self, x, width, kernel=1, group=1):
        _, channels, *sizes = self.shape(x)
        weights = self.weights(width, channels // group, *[kernel] * len(sizes))
        return self.op("Conv", x, weights, self.near(0, width), pads=[kernel // 2] * 2 * len(sizes), group=group)

    def channels_last(self, x):
        return self.op("Transpose", x, perm=[0, *range(2, len(self.shape(x))), 1])

    def channels_first(self, x):
        rank = len(self.shape(x))
        return self.op("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])

    # Inputs

    def picture(self):
        height, width, channels = self.pick(12, 16, 17, 24), self.pick(12, 16, 20, 23), self.pick(1, 3, 3, 3)
        form = self.pick("nchw", "nchw", "nchw", "nhwc", "uint8")
        if form == "nchw":
            x = self.input(channels, height, width)
        elif form == "nhwc":
            x = self.channels_first(self.input(height, width, channels))
        else:
            x = self.op("Cast", self.input(channels, height, width, kind=TensorProto.UINT8), to=TensorProto.FLOAT)
            x = self.op("Sub", self.op("Div", x, 127.5), 1.0)
        return self.conv(x)

    def sound(self):
        kernel, stride = self.pick((9, 4), (10, 5), (3, 2), (16, 8), (5, 1))
        channels = self.pick(1, 1, 2, 8)
        x = self.input(channels, self.pick(96, 128, 161))
        pads = [self.pick(0, kernel // 2)] * 2
        return self.op("Conv", x, self.weights(8, channels, kernel), self.near(0, 8), strides=[stride], pads=pads)

    def features(self):
        x = self.input(self.pick(12, 25, 49), self.pick(10, 13, 40))
        return self.conv(self.pick(self.channels_first, lambda x: self.op("Unsqueeze", x, [1]))(x))

    def video(self):
        return self.conv(self.input(3, self.pick(3, 4, 8), 10, 12))

    # Blocks. Their tensors have the channels first, in a multiple of four.

    def conv(self, x):
        _, channels, *sizes = self.shape(x)
        kernel = [self.pick(*(each for each in (1, 3, 3, 3, 5, 7) if each <= size)) for size in sizes]
        stride = self.pick(1, 1, 2, 2, 4) if min(sizes) >= 12 else self.pick(1, 1, 2)
        dilation = self.pick(1, 1, 2) if stride == 1 else 1
        before = [each // 2 * dilation for each in kernel]
        forms = [{"pads": before * 2}, {"pads": before * 2}, {"pads": [*before, *(each + 1 for each in before)]}]
        padding = self.pick(*forms, *[{"auto_pad": "SAME_UPPER"}, {}] * (dilation == 1))
        width, group = self.pick(8, 12, 16), self.pick(1, 1, 1, 2, 4) if channels % 4 == 0 else 1
        given = [self.weights(width, channels // group, *kernel), *[self.near(0, width)] * self.pick(0, 1, 1)]
        spacing = {"strides": [stride] * len(sizes), "dilations": [dilation] * len(sizes)}
        return self.activation(self.op("Conv", x, *given, group=group, **spacing, **padding))

    def activation(self, x):
        _, channels, *sizes = self.shape(x)
        op = self.op
        return self.pick(
            *[lambda: op("Relu", x)] * 5,
            lambda: op("Clip", x, 0.0, 6.0),
            lambda: op("Clip", x, -0.5, 2.0),
            lambda: op("LeakyRelu", x, alpha=0.1),
            lambda: op("PRelu", x, self.near(0.25, channels, *[1] * len(sizes))),
            lambda: op("Tanh", x),
            lambda: op("Elu", x),
            lambda: op("Mul", x, op("Sigmoid", x)),
            lambda: op("HardSwish", x) if self.opset >= 14 else op("Mul", x, op("HardSigmoid", x, alpha=1 / 6)),
            lambda: op("Div", op("Mul", x, op("Clip", op("Add", x, 3.0), 0.0, 6.0)), 6.0),
            lambda: op("Mul", x, op("Tanh", op("Softplus", x))),
            lambda: op("Where", op("Less", x, 0.0), op("Mul", x, 0.2), x),
            lambda: self.gelu(x),
        )()

    def gelu(self, x):
        if self.opset >= 20:
            return self.op("Gelu", x, approximate=self.pick("none", "tanh"))
        gate = self.op("Add", self.op("Erf", self.op("Div", x, math.sqrt(2))), 1.0)
        return self.op("Mul", self.op("Mul", x, gate), 0.5)

    def separable(self, x):
        channels = self.shape(x)[1]
        spread = self.same_conv(x, channels * self.pick(1, 1, 2), self.pick(3, 5), group=channels)
        return self.same_conv(self.activation(spread), self.pick(8, 16))

    def residual(self, x):
        channels = self.shape(x)[1]
        return self.op("Add", x, self.same_conv(self.activation(self.same_conv(x, 8, 3)), channels))

    def branches(self, x):
        return self.op("Concat", self.same_conv(x, 4), self.activation(self.same_conv(x, 8, 3)), x, axis=1)

    def batch_norm(self, x):
        channels = self.shape(x)[1]
        return self.op("BatchNormalization", x, *(self.near(value, channels) for value in (1, 0, 0, 1)))

    def affine(self, x):
        _, channels, *sizes = self.shape(x)
        scaled = self.op("Mul", x, self.near(1, *self.pick((1,), (channels, *[1] * len(sizes)))))
        return self.op("Add", scaled, self.near(0, *self.pick((1,), (1, channels, *sizes), (sizes[-1],))))

    def pool(self, x):
        sizes = self.shape(x)[2:]
        kernel, stride, pad = self.pick((2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2), (3, 2, 0), (4, 4, 0))
        if kernel > min(sizes):
            return x
        shape = {"kernel_shape": [kernel] * len(sizes), "strides": [stride] * len(sizes)}
        shape |= {"pads": [pad] * 2 * len(sizes), "ceil_mode": self.pick(0, 0, 1) * (pad == 0)}
        if self.pick(True, False):
            return self.op("MaxPool", x, **shape)
        return self.op("AveragePool", x, count_include_pad=self.pick(0, 1), **shape)

    def mean(self, x):
        if self.pick(True, False):
            return self.op("GlobalAveragePool", x)
        return self.reduce("ReduceMean", x, list(range(2, len(self.shape(x)))))

    def excite(self, x):
        gate = self.same_conv(self.op("Relu", self.same_conv(self.mean(x), 4)), self.shape(x)[1])
        return self.op("Mul", x, self.op(self.pick("Sigmoid", "HardSigmoid"), gate))

    def spatial_gate(self, x):
        both = self.op("Concat", self.reduce("ReduceMean", x, [1]), self.reduce("ReduceMax", x, [1]), axis=1)
        return self.op("Mul", x, self.op("Sigmoid", self.same_conv(both, 1, 3)))

    def instance_norm(self, x):
        _, channels, *sizes = self.shape(x)
        if math.prod(sizes) < 8:
            return x
        given = self.same_conv(x, channels)
        return self.op("InstanceNormalization", given, self.near(1, channels), self.near(0, channels))

    def group_norm(self, x):
        """PyTorch exports it in this form."""
        shape = self.shape(x)
        groups = self.op("InstanceNormalization", self.op("Reshape", x, [0, 2, -1]), np.ones(2), np.zeros(2))
        each = (shape[1], *[1] * (len(shape) - 2))
        return self.op(
            "Add", self.op("Mul", self.op("Reshape", groups, shape), self.near(1, *each)), self.near(0, *each)
        )

    def normalized(self, x):
        depth = self.shape(x)[-1]
        if self.opset >= 17 and self.pick(True, True, False):
            return self.op("LayerNormalization", x, self.near(1, depth), self.near(0, depth))
        centred = self.pick(lambda: self.op("Sub", x, self.reduce("ReduceMean", x, [-1])), lambda: x)()
        spread = self.op("Sqrt", self.op("Add", self.reduce("ReduceMean", self.op("Pow", centred, 2.0), [-1]), 1e-5))
        return self.op("Mul", self.op("Div", centred, spread), self.near(1, depth))

    def layer_norm(self, x):
        """This is a block of ConvNeXt."""
        channels = self.shape(x)[1]
        inner = self.gelu(self.linear(self.normalized(self.channels_last(self.same_conv(x, channels))), 16))
        return self.op("Add", x, self.channels_first(self.linear(inner, channels)))

    def padded(self, x):
        sizes = self.shape(x)[2:]
        if min(sizes) < 3:
            return x
        pads = [0, 0, *[1] * len(sizes), 0, 0, *[self.pick(1, 2)] * len(sizes)]
        return self.same_conv(self.op("Pad", x, pads, mode=self.pick("constant", "reflect", "edge")), 8, 3)

    def causal(self, x):
        channels, dilation = self.shape(x)[1], self.pick(1, 2, 4, 8)
        weights = self.weights(channels, channels, 3)
        return self.op("Add", x, self.op("Conv", x, weights, pads=[2 * dilation, 0], dilations=[dilation]))

    def log_energy(self, x):
        return self.same_conv(self.op("Log", self.op("Add", self.op("Abs", x), 0.5)), 8)

    def split(self, x):
        return self.op("Split", x, [self.shape(x)[1] // 2] * 2, axis=1, results=2)

    def gated(self, x):
        value, gate = self.split(self.same_conv(x, 16))
        return self.op("Mul", self.pick(lambda: value, lambda: self.op("Tanh", value))(), self.op("Sigmoid", gate))

    def halves(self, x):
        first, second = self.split(x)
        return self.op("Concat", first, self.activation(self.same_conv(second, self.shape(second)[1], 3)), axis=1)

    def shuffle(self, x):
        shape = self.shape(x)
        groups = self.op("Reshape", x, [1, 2, shape[1] // 2, *shape[2:]])
        mixed = self.op("Transpose", groups, perm=[0, 2, 1, *range(3, len(shape) + 1)])
        return self.same_conv(self.op("Reshape", mixed, shape), shape[1], 3, group=2)

    def resize(self, x):
        shape = self.shape(x)
        if max(shape[2:]) > 32:
            return x
        form = self.pick(
            {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
            {"mode": "nearest"},
            {"mode": "linear"},
            {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"},
            {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
        )
        factors = [1, 1, *[self.pick(2, 2, 2, 3, 4)] * (len(shape) - 2)]
        if self.pick(True, False):
            return self.op("Resize", x, "", np.float32(factors), **form)
        return self.op("Resize", x, "", "", np.multiply(shape, factors), **form)

    def deconv(self, x):
        _, channels, *sizes = self.shape(x)
        if max(sizes) > 32:
            return x
        kernel, stride, pad, extra = self.pick((2, 2, 0, 0), (4, 2, 1, 0), (3, 2, 1, 1), (8, 4, 2, 0), (3, 1, 1, 0))
        each = {"strides": stride, "output_padding": extra}
        attributes = {name: [value] * len(sizes) for name, value in each.items()} | {"pads": [pad] * 2 * len(sizes)}
        weights = self.weights(channels, 8, *[kernel] * len(sizes), inputs=channels * (kernel / stride) ** len(sizes))
        return self.activation(self.op("ConvTranspose", x, weights, self.near(0, 8), **attributes))

    def pixel_shuffle(self, x):
        return self.op("DepthToSpace", self.same_conv(x, 16, 3), blocksize=2, mode=self.pick("CRD", "CRD", "DCR"))

    def focus(self, x):
        if any(size % 2 for size in self.shape(x)[2:]):
            return x
        if self.pick(True, False):
            return self.same_conv(self.op("SpaceToDepth", x, blocksize=2), 8)
        starts = ([0, 0], [1, 0], [0, 1], [1, 1])
        parts = [self.op("Slice", x, start, [2**62] * 2, [2, 3], [2, 2]) for start in starts]
        return self.same_conv(self.op("Concat", *parts, axis=1), 8)

    def columns(self, x):
        """A text recogniser reads its picture as a sequence in this way."""
        return self.reduce(self.pick("ReduceMean", "ReduceMax"), x, [2], keepdims=0)

    def attention(self, x):
        _, channels, *sizes = shape = self.shape(x)
        if (count := math.prod(sizes)) > 150:
            return x
        tokens = self.op("Transpose", self.op("Reshape", x, [1, channels, count]), perm=[0, 2, 1])
        joined = self.op("Reshape", self.linear(self.normalized(tokens), 3 * 8), [1, count, 3, 2, 4])
        moved = self.op("Transpose", joined, perm=[2, 0, 3, 1, 4])
        query, key, value = (self.op("Gather", moved, np.int64(index), axis=0) for index in range(3))
        scores = self.op("MatMul", self.op("Mul", query, 0.25), self.op("Transpose", key, perm=[0, 1, 3, 2]))
        ahead = np.triu(np.ones((count, count), bool), 1)
        scores = self.pick(
            lambda: scores,
            lambda: self.op("Add", scores, np.where(ahead, -np.inf, 0)),
            lambda: self.op("Where", ahead, np.finfo(np.float32).min, scores),
        )()
        mixed = self.op("Transpose", self.op("MatMul", self.op("Softmax", scores, axis=-1), value), perm=[0, 2, 1, 3])
        tokens = self.op("Add", tokens, self.linear(self.op("Reshape", mixed, [1, count, 8]), channels))
        return self.op("Reshape", self.op("Transpose", tokens, perm=[0, 2, 1]), shape)

    def recurrent(self, x):
        _, channels, steps = self.shape(x)
        if steps > 16:
            x, steps = self.op("Slice", x, [0], [12], [2]), 12
        (kind, gates), ways = self.pick(("LSTM", 4), ("GRU", 3), ("GRU", 3), ("RNN", 1)), self.pick(1, 1, 2)
        weights = [self.weights(ways, gates * 8, depth, inputs=4 * depth) for depth in (channels, 8)]
        attributes = {"direction": ("forward", "bidirectional")[ways - 1], "hidden_size": 8}
        attributes |= {"linear_before_reset": self.pick(0, 1, 1)} if kind == "GRU" else {}
        sequence = self.op("Transpose", x, perm=[2, 0, 1])
        states = self.op(kind, sequence, *weights, self.near(0, ways, gates * 16), **attributes)
        return self.op("Reshape", self.op("Transpose", states, perm=[2, 1, 3, 0]), [1, ways * 8, steps])

    # Heads. Each returns the outputs.

    def bare(self, x):
        return [x]

    def classifier(self, x):
        flat = self.op("Flatten", self.pick(self.mean, lambda x: self.op("GlobalMaxPool", x))(x))
        logits = self.op("Gemm", flat, self.weights(5, self.shape(flat)[1]), self.near(0, 5), transB=1)
        return [self.pick(lambda: logits, lambda: self.op("Softmax", logits), lambda: self.op("LogSoftmax", logits))()]

    def dense(self, x):
        return [self.linear(self.op("Relu", self.linear(self.op("Reshape", x, [1, -1]), 16)), 4)]

    def scores(self, x):
        logits = self.same_conv(x, 4)
        return [self.pick(lambda: self.op("Softmax", logits, axis=1), lambda: self.op("Sigmoid", logits))()]

    def detector(self, x):
        boxes = self.op("Reshape", self.channels_last(self.same_conv(x, 8, 3)), [1, -1, 4])
        return [boxes, self.op("Sigmoid", self.op("Reshape", self.same_conv(x, 3), [1, 3, -1]))]

    def embedding(self, x):
        vector = self.linear(self.op("Flatten", self.mean(x)), 16)
        return [self.op("Div", vector, self.op("Clip", self.reduce("ReduceL2", vector, [1]), 1e-12))]
