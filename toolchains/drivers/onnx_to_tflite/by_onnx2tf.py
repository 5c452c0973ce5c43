"""Has onnx2tf convert a model that has operators which we do not translate, and undoes its renaming."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx2tf

from toolchains.drivers.onnx_to_tflite import matching, qdq
from toolchains.drivers.onnx_to_tflite.conversion import RESULT, Conversion
from toolchains.errors import Mistake, ToolFailure, brief
from toolchains.formats.onnx import graph
from toolchains.formats.onnx.runtime import Runtime as OnnxRuntime
from toolchains.formats.tflite import edges, file, repair
from toolchains.formats.tflite.runner import TfliteSession, failing_as
from toolchains.formats.tflite.runtime import open_with

_MARK = re.compile(r"(marked_node_\d+)(_input(?=_nhwc)|_output(?=_nhwc))?")
_EDGE = re.compile(r"edge_(?:input|output)_\d+")


def convert(scaled: bool, fixed_inputs: Collection[str], cause: str) -> dict[str, Any]:
    """`cause` names the operator that our translation lacks."""
    failure = f"{cause} cannot be converted to TFLite: onnx2tf"
    if (opset := graph.opset(graph.load("model.onnx"))) > (newest := onnx.defs.onnx_opset_version()):
        raise Mistake(f"{failure} reads opsets up to {newest}, not {opset}.\nFix: export it with a lower opset")
    conversion = Conversion(scaled, fixed_inputs)
    reference = OnnxRuntime("float.onnx" if scaled else "model.onnx")
    try:
        model, warnings = _converted(conversion.source, conversion.input_orders)
    except (Exception, SystemExit) as error:  # It has no exceptions of its own.
        raise ToolFailure(f"{failure} fails with: {brief(error)}") from None
    file.save(model, RESULT)
    sample = reference.probe()
    with failing_as(f"{failure} makes a model that LiteRT cannot run"):
        # This release's XNNPACK pads a convolution wrongly if its kernel is smaller than its stride.
        runtime = TfliteSession(open_with(RESULT, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"))
        match = matching.match_axes(sample, reference.run(sample), runtime)
    if match is None:
        raise ToolFailure(f"{failure} changes the size of an input")
    return conversion.report(match.inputs, match.outputs, f"converted by onnx2tf, for {cause}") | {"warnings": warnings}


def _converted(source: onnx.ModelProto, moved: Collection[str]) -> tuple[Any, list[str]]:
    """Gives the `ModelT` and any warnings. Only the inputs in `moved` get their channels last."""
    inputs, outputs = _rename_edges(source)
    twins = _drop_twin_outputs(source)
    marked = _mark_nodes(source)
    model = file.load(_run_onnx2tf(source, [plain for name, plain in inputs if name not in moved]))
    _restore_names(model, marked, {plain: name for name, plain in (*inputs, *outputs)})
    found_inputs, found_outputs = edges.signature_of(model)
    if lost := [name for name, plain in inputs if plain not in found_inputs]:
        raise ToolFailure(f'it drops the input "{lost[0]}"')
    found_outputs |= {twin: edges.copy_of(model, found_outputs[first]) for twin, first in twins.items()}
    edges.set_edges(
        model,
        [(name, found_inputs[plain]) for name, plain in inputs],
        [(name, found_outputs[plain]) for name, plain in outputs],
    )
    repair.close_shapes(model)
    warnings = repair.settle_state(model)
    file.raise_versions(model)
    return model, warnings


def _rename_edges(model: onnx.ModelProto) -> list[list[tuple[str, str]]]:
    """onnx2tf rewrites names that hold / or :, so it gets names that it will keep.

    Gives the inputs and the outputs, each as its own name and its plain one.
    """
    sides = {"input": model.graph.input, "output": model.graph.output}
    plain = {each.name: f"edge_{side}_{index}" for side in sides for index, each in enumerate(sides[side])}
    pairs = [[(value.name, plain[value.name]) for value in values] for values in sides.values()]
    graph.rename(model, plain)
    for inner in graph.graphs(model.graph):
        for value in (*inner.input, *inner.output, *inner.value_info):
            value.name = plain.get(value.name, value.name)
        for tensor in inner.initializer:
            tensor.name = plain.get(tensor.name, tensor.name)
    return pairs


def _drop_twin_outputs(model: onnx.ModelProto) -> dict[str, str]:
    """onnx2tf never fills an output that only repeats another. Returns each, with the one that it repeats."""
    repeats = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "Identity"}
    firsts: dict[str, str] = {}
    twins = {}
    for value in sorted(model.graph.output, key=lambda each: each.name in repeats):
        origin = value.name
        while origin in repeats:
            origin = repeats[origin]
        if firsts.setdefault(origin, value.name) != value.name:
            twins[value.name] = firsts[origin]
            model.graph.output.remove(value)
    read = {name for node in model.graph.node for name in node.input}
    for node in [node for node in model.graph.node if node.output[0] in twins.keys() - read]:
        model.graph.node.remove(node)
    return twins


def _mark_nodes(source: onnx.ModelProto) -> dict[str, tuple[str, str]]:
    """Numbers the nodes. Returns the first input and output of each, by its new name."""
    for index, node in enumerate(source.graph.node):
        node.name = f"marked_node_{index}"
    return {node.name: (next(iter(node.input), ""), next(filter(None, node.output), "")) for node in source.graph.node}


def _restore_names(model: Any, marked: Mapping[str, tuple[str, str]], own_names: Mapping[str, str]) -> None:
    """Names the inner tensors after the source's, so that a recipe can pick layers by name.

    onnx2tf calls a layer's result after the next node, as in "MaxPool_2_input_nhwc" for that of a convolution.
    `own_names` has the source's names of inputs and outputs, by the names that onnx2tf saw.
    """
    for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
        name = re.sub("^wa/", "/", file.name_of(tensor))  # That is how it spells a leading slash.
        name = _MARK.sub(lambda found: marked[found[1]][found[2] != "_input"] if found[1] in marked else found[0], name)
        name = qdq.name_before_casts(name)
        tensor.name = _EDGE.sub(lambda found: own_names.get(found[0], found[0]), name).encode()


def _run_onnx2tf(model: onnx.ModelProto, fixed_inputs: list[str]) -> str:
    for index, node in enumerate(model.graph.node):
        if node.op_type in ("GRU", "LSTM", "RNN"):  # onnx2tf skips an omitted output, and takes the next one for it.
            node.output[:] = [name or f"omitted_{index}_{place}" for place, name in enumerate(node.output)]
    onnx.save(model, "plain.onnx")  # onnx2tf overwrites its input, so it gets a copy.
    onnx2tf.convert(
        input_onnx_file_path="plain.onnx",
        output_folder_path="converted",
        tflite_backend="flatbuffer_direct",
        not_use_onnxsim=True,
        keep_shape_absolutely_input_names=fixed_inputs or None,
        enable_rnn_unroll=True,  # The fused layers keep state between runs, and have no integer form here.
        verbosity="warn",
    )
    path = Path("converted/plain_float32.tflite")
    if not path.is_file():
        raise ToolFailure("onnx2tf wrote no model")
    return str(path)
