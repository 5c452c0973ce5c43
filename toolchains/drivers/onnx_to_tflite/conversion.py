"""What comes before and after either way of converting `model.onnx` to `result.tflite`."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import onnx
import onnx.inliner
import onnxsim
from onnx import helper

from toolchains.drivers.onnx_to_tflite import layout, matching, qdq
from toolchains.errors import Mistake, brief
from toolchains.formats.onnx import graph, recurrence
from toolchains.formats.tflite import reader
from toolchains.formats.tflite.graph import LAYERS, Graph
from toolchains.formats.tflite.runner import Axes

RESULT = "result.tflite"


class Conversion:
    def __init__(self, scaled: bool, fixed_inputs: Collection[str]) -> None:
        """A `scaled` model loses its casts, and is saved so as `float.onnx`."""
        self.source, self._scales = _folded(graph.load("model.onnx")), None
        if scaled:
            self._scales = qdq.strip(self.source)
            onnx.save(self.source, "float.onnx")
            self.source = _folded(self.source)
        read = {name for node in graph.nodes(self.source) for name in node.input}
        read |= {each.name for each in self.source.graph.output}
        if unread := [each.name for each in graph.real_inputs(self.source) if each.name not in read]:
            raise Mistake(f'the model never reads its input "{unread[0]}".\nFix: export it without that input')
        self.input_orders = layout.input_orders(self.source, fixed_inputs)
        self._rewrites = recurrence.unroll(self.source)

    def spell_out(self, operators: Collection[str]) -> None:
        """Replaces those of the operators that ONNX defines in terms of simpler ones."""
        if not operators:
            return
        typed, named = onnx.shape_inference.infer_shapes(self.source), [("", op) for op in operators]
        stored = typed.graph.initializer
        typed.graph.value_info.extend(
            helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in stored
        )
        with suppress(RuntimeError):  # A definition depends on a type that is not known.
            inlined = onnx.inliner.inline_selected_functions(typed, named, inline_schema_functions=True)
            self.source = _folded(inlined) if graph.operators(inlined) != graph.operators(typed) else self.source

    def report(self, input_axes: Axes, output_axes: Axes, *more_rewrites: str) -> dict[str, Any]:
        """Describes the result, and writes its `scales.json` if the source had scales."""
        result, rewrites = reader.view(RESULT), [*self._rewrites, *more_rewrites]
        data = result.describe() | {"renamed": dict(self._renamed(result))}
        for tensor, order in zip((*data["inputs"], *data["outputs"]), (*input_axes, *output_axes), strict=True):
            tensor["axes"] = order
            rewrites += [f'moved the axes of "{tensor["name"]}" to the order {list(order)}'] if order else []
        if self._scales:
            data["unscaled"], lines = matching.trace_scales(graph.load("float.onnx"), self._scales, RESULT, input_axes)
            rewrites += lines
        return data | {"rewrites": rewrites}

    def _renamed(self, result: Graph) -> Iterator[tuple[str, str]]:
        """A layer is named after the last node that was folded into it. Its weights tell which it was in the source."""
        layers = {node.input(1).name: node.output.name for node in result.nodes if node.op in LAYERS}
        readers = Counter(name for node in self.source.graph.node for name in node.input)
        for node in (each for each in self.source.graph.node if len(each.input) > 1 and readers[each.input[1]] == 1):
            if (name := layers.get(node.input[1], node.output[0])) != node.output[0]:
                yield node.output[0], name


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        # That optimizer drops the first of two Reshapes, though a 0 in the second's shape refers to its result.
        model, _ = onnxsim.simplify(model, skipped_optimizers=["eliminate_consecutive_idempotent_ops"])
    except Exception as error:  # Simplifying only helps, and the conversion may manage without it.
        print(f"onnxsim failed, going on without it: {brief(error)}")
    return model
