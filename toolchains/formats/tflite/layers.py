"""Lists the layers of a TFLite model, and ends one at other tensors."""

from collections.abc import Sequence

from toolchains.errors import Mistake, suggestion
from toolchains.formats.layers import Layer, details
from toolchains.formats.tflite import edges, file, reader
from toolchains.formats.tflite.graph import WEIGHTED, Node

_CONVOLUTIONS = ("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_FLAGS = ("align_corners", "half_pixel_centers")
_SIZES = ("stride", "dilation", "filter", "depth_multiplier")


def listing() -> dict[str, list[Layer]]:
    graph, layers = reader.view("model.tflite"), []
    varying = set(graph.inputs)
    for node in graph.nodes:
        reads, writes = [each for each in node.inputs if each in varying], [each.name for each in node.outputs]
        if reads and writes and node.op != "SHAPE":
            varying.update(node.outputs)
            layer = Layer(
                op=node.op,
                name="",
                reads=[each.name for each in reads],
                writes=writes,
                ends=writes,
                real=all(each.scale or "float" in each.dtype for each in node.outputs),
                weighted=node.op in (*WEIGHTED, *_CONVOLUTIONS),
                details=details(_attributes(node), reads[0].shape, node.output.shape),
            )
            layers.append(layer)
    return {"layers": layers}


def _attributes(node: Node) -> dict[str, object]:
    """Gives those that may decide whether an NPU takes the node."""
    found: dict[str, object] = {"kernel": list(node.input(1).shape[1:-1])} if node.op in _CONVOLUTIONS else {}
    found |= {key: "true" for key in _FLAGS if node.option(key)}
    return found | {key: value for key, value in node.options.items() if key.startswith(_SIZES) and value > 1}


def cut(outputs: Sequence[str]) -> dict[str, object]:
    """Writes what the `outputs` need of `model.tflite` as `result.tflite`."""
    model = file.load("model.tflite")
    main = model.subgraphs[0]
    written = {file.name_of(main.tensors[index]): index for each in main.operators for index in each.outputs}
    for name in outputs:
        if name not in written:
            hint = suggestion(name, written, "name an operator's output, as Netron shows it")
            raise Mistake(f'the model has no tensor "{name}".{hint}')
    needed, kept = {written[name] for name in outputs}, []
    for operator in reversed(main.operators):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    main.operators = kept[::-1]
    inputs = [(name, index) for name, index in edges.edges_of(model)[0] if index in needed]
    edges.set_edges(model, inputs, [(name, written[name]) for name in dict.fromkeys(outputs)])
    # That metadata describes the former outputs.
    model.metadata = [each for each in model.metadata or () if each.name != b"TFLITE_METADATA"]
    file.drop_unused_tensors(model)
    file.save(model, "result.tflite")
    return reader.view("result.tflite").describe() | {"rewrites": [f"cut the graph at {', '.join(outputs)}"]}
