"""What `modelmake inspect` and the report show of an ONNX model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import onnx

from toolchains.formats import Operation
from toolchains.formats.onnx import casts, graph

_SHAPING_BYTES = 1024
"""A larger constant decides no shape."""


def read(path: str) -> onnx.ModelProto:
    return graph.load(path)


def outline(model: onnx.ModelProto) -> Iterator[Operation]:
    """Empties the model's weights, so that inferring its shapes does not copy them."""
    if not model.graph.node:
        return
    for weights in model.graph.initializer:
        if len(weights.raw_data) > _SHAPING_BYTES:
            weights.ClearField("raw_data")
    with suppress(Exception):  # The picture can do without shapes.
        model = onnx.shape_inference.infer_shapes(model)
    main = model.graph
    types = {each.name: each.type.tensor_type for each in (*main.value_info, *main.input, *main.output)}
    uncast: dict[str, str] = {}

    def operation(op: str, name: str, reads: Sequence[str], results: tuple[str, ...]) -> Operation:
        dims = types[results[0]].shape.dim if results and results[0] in types else ()
        shape = tuple(each.dim_value or "?" for each in dims)
        return Operation(op, name, shape, "", [uncast.get(each, each) for each in reads], results, results)

    for each in graph.real_inputs(model):
        yield operation("input", each.name, (), (each.name,))
    for index, node in enumerate(main.node):
        written = tuple(filter(None, node.output))
        if node.op_type not in casts.CASTS:
            yield operation(node.op_type, node.name or "".join(written[:1]), node.input, written)._replace(number=index)
        elif node.input:  # A cast is drawn as part of the operator that it serves.
            uncast |= dict.fromkeys(written, uncast.get(node.input[0], node.input[0]))
    for each in main.output:
        yield operation("output", each.name, [each.name], (each.name,))._replace(writes=())
