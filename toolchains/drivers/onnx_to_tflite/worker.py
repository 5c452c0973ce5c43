"""Converts `model.onnx` to `result.tflite` by our own translation, or says which operator that lacks."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from toolchains.drivers.onnx_to_tflite import layout
from toolchains.drivers.onnx_to_tflite.conversion import RESULT, Conversion
from toolchains.drivers.onnx_to_tflite.translation.network import OPERATORS, Untranslated, translate
from toolchains.errors import brief
from toolchains.formats.onnx import graph
from toolchains.formats.tflite import file, writer
from toolchains.formats.tflite.graph import Tensor
from toolchains.formats.tflite.runner import Axes
from toolchains.formats.tflite.runtime import Runtime
from toolchains.formats.tflite.simplifying.layouts import Order
from toolchains.formats.tflite.simplifying.passes import simplified
from toolchains.states import possible_states


def convert(scaled: bool, fixed_inputs: Collection[str], output_shapes: Sequence[Sequence[int]]) -> dict[str, Any]:
    conversion = Conversion(scaled, fixed_inputs)
    conversion.spell_out(graph.operators(conversion.source) - OPERATORS.keys())
    try:
        return conversion.report(*_translate(conversion, output_shapes))
    except Untranslated as cause:
        for promised in (RESULT, "scales.json"):
            Path(promised).write_bytes(b"")
        return {"untranslated": str(cause)}


def _translate(conversion: Conversion, output_shapes: Sequence[Sequence[int]]) -> tuple[Axes, Axes]:
    """Writes the result, and gives the order of axes of its inputs and of its outputs."""
    plain, inputs = translate(conversion.source, conversion.input_orders), graph.real_inputs(conversion.source)
    input_axes = [conversion.input_orders.get(each.name) for each in inputs]
    for output, shape in zip(plain.outputs, output_shapes, strict=True):
        if output.shape != tuple(shape):
            raise Untranslated(f'the output "{output.name}" (it would get the shape {list(output.shape)})')
    given = [(each.name, graph.describe(each)["shape"]) for each in inputs]
    states = possible_states(given, [(each.name, each.shape) for each in plain.outputs])
    chosen = {plain.outputs[result]: input_axes[place] for place, result in states}

    def output_order(output: Tensor, held: Order) -> Order | None:
        """A state must come out as it goes in. Any other output stays channels-last only if it is a picture."""
        picture = output.rank > 3 and held == layout.channels_last(output.rank)
        return chosen.setdefault(output, held if picture else None)

    result = simplified(plain, output_order=output_order)
    if erf := next((node for node in result.nodes if node.op == "ERF"), None):
        raise Untranslated(f'Erf "{erf.output.name}" (it is not part of a GELU)')
    file.save(writer.create(result), RESULT)
    try:
        runtime = Runtime(RESULT)
        runtime.run(runtime.probe(0), [None] * len(inputs))
    except (RuntimeError, ValueError) as error:
        refused = result.refused_in(str(error))
        what = f'{refused.op} "{refused.output.name}"' if refused else "an operator"
        raise Untranslated(f"{what} (LiteRT says: {brief(error)})") from None
    return input_axes, list(map(chosen.get, plain.outputs))
