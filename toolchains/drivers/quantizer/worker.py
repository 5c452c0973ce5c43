from __future__ import annotations

import copy
import json
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_quantizer import model_modifier, params_generator, qtyping, recipe_manager

from toolchains.drivers.quantizer.cast import finish
from toolchains.errors import Mistake, ToolFailure
from toolchains.precisions import satisfies
from toolchains.tflite import conditioning, edges, file, graph, halves, reader, repair

# The quantizer leaves in float every operator that it does not know, though runtimes and NPUs have integer
# kernels for these. While it works, each passes for one that it knows and that has the same rule for scales.
_PASSES_FOR = {
    **dict.fromkeys(("ABS", "EXP", "LEAKY_RELU", "RELU6"), "GELU"),
    **dict.fromkeys(("EXPAND_DIMS", "REDUCE_MAX", "SPLIT_V", "SQUEEZE"), "RESHAPE"),
    "MINIMUM": "MAXIMUM",
}
_PASSES_FOR_AT_8_BITS = {
    **dict.fromkeys(("ELU", "RELU_0_TO_1", "RELU_N1_TO_1"), "GELU"),
    "PRELU": "MUL",
    **dict.fromkeys(("BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "TILE"), "RESHAPE"),
}
_ACTIVATION_BITS = {"int8": 8, "uint8": 8, "int16x8": 16}


def quantize(
    precision: str,
    per_channel: bool = True,
    per_channel_dense: bool = False,
    input_type: str | None = None,
    output_type: str | None = None,
    float_ops: Collection[str] = (),
) -> dict[str, Any]:
    model = file.load("model.tflite")
    rewrites, warnings = halves.widen(model), []
    if precision not in ("fp32", "fp16") and len(model.signatureDefs or ()) > 1:
        warnings.append("only the first of the model's signatures is quantized and kept.\nFix: export each by itself")
    repair.close_shapes(model)
    repair.drop_dead_operators(model)
    by_channel = dict.fromkeys(graph.WEIGHTED, per_channel) | {
        "FULLY_CONNECTED": per_channel_dense,
        "BATCH_MATMUL": False,
    }
    ranges: conditioning.Ranges = {}
    bounds: dict[int, Any] = {}
    if bits := _ACTIVATION_BITS.get(precision):
        stored = json.loads(Path("ranges.json").read_text())
        ranges = {int(index): (low, high) for index, (low, high) in stored.items()}
        rewrites += conditioning.condition(model, ranges, bits)
        if culprit := next(conditioning.infinite_constants(model), None):
            raise Mistake(
                f"{culprit} reads a constant that is infinite, or nearly, and no scale can hold that.\n"
                "Fix: use a value near the others in the source model, or choose fp16 or dynamic-int8"
            )
        # Widened weights were computed when they were calibrated, and are constants now.
        bounds = {
            index: each
            for index, each in ranges.items()
            if file.values_of(model, model.subgraphs[0].tensors[index]) is None
        }
        if roomier := conditioning.weight_bounds(model, ranges, bits, by_channel):
            bounds |= {index: (-each, each) for index, each in roomier.items()}
            rewrites.append(f"raised the weight scales of {len(roomier)} layers, so that their biases fit")
    if precision == "fp16":
        halves.narrow(model)
    elif precision != "fp32":
        model = _quantized(model, _recipe(bits, by_channel), bounds, bits, float_ops)
        conditioning.rank_integers(model)

    data = finish(model, input_type, output_type)
    if not satisfies(data["precision"], precision):
        raise ToolFailure(
            f"the quantizer was asked for {precision}, but the tensors of its result say {data['precision']}.\n"
            "Fix: choose another precision; the model may have no layer that this one applies to"
        )
    if ranges and (floats := Counter(graph.unquantized(reader.view("result.tflite")))):
        listed = ", ".join(f"{count} {op}" for op, count in floats.items())
        warnings.append(f"these operators stay in float, which no integer NPU runs: {listed}")
    return data | {"rewrites": rewrites, "warnings": warnings}


def _recipe(bits: int | None, by_channel: dict[str, bool]) -> Any:
    recipe = recipe_manager.RecipeManager()
    for op, like in (("ALL_SUPPORTED", "CONV_2D"), *((name, name) for name in ("FULLY_CONNECTED", "BATCH_MATMUL"))):
        granularity = qtyping.QuantGranularity["CHANNELWISE" if by_channel[like] else "TENSORWISE"]
        if bits:
            recipe.add_static_config(".*", qtyping.TFLOperationName[op], bits, 8, granularity)
        else:
            recipe.add_dynamic_config(".*", qtyping.TFLOperationName[op], 8, granularity)
    return recipe


def _quantized(model: Any, recipe: Any, bounds: dict[int, Any], bits: int | None, float_ops: Collection[str]) -> Any:
    named = edges.edges_of(model)
    # It needs a signature, goes by tensors' names, and would leave in float an output of a SPLIT that nothing reads.
    edges.set_edges(model, named[0], [*named[1], *((f"unread_{index}", index) for index in _unread(model))])
    main, inner = model.subgraphs[0], _set_inner_graphs_aside(model)
    # Activations' are of rank 0: any other crashes the quantizer when a constant of lower rank shares the scale.
    statistics = {
        main.tensors[index].name.decode(): {"min": np.array(low, np.float32), "max": np.array(high, np.float32)}
        for index, (low, high) in bounds.items()
    }
    in_float = [operator for operator in main.operators if file.op_name(model, operator) in float_ops]
    for operator in (*in_float, *repair.stateful(model)):  # a variable cannot be calibrated
        scope = f"^{re.escape(main.tensors[operator.outputs[0]].name.decode())};"
        recipe.add_quantization_config(scope, qtyping.TFLOperationName.ALL_SUPPORTED, algorithm_key="no_quantize")
    real_names = [file.OP_NAMES.get(code.builtinCode, "") for code in model.operatorCodes]
    passes_for = (_PASSES_FOR | (_PASSES_FOR_AT_8_BITS if bits == 8 else {})) if bits else {}
    disguised = {index: name for index, name in enumerate(real_names) if name in passes_for}
    for index, name in disguised.items():
        file.set_code(model.operatorCodes[index], passes_for[name])

    generator = params_generator.ParamsGenerator(model)
    parameters = generator.generate_quantization_parameters(recipe, statistics, enable_progress_bar=False)
    result = file.parse(bytes(model_modifier.ModelModifier(model).modify_model(parameters, None, False)))

    for index, name in disguised.items():
        file.set_code(result.operatorCodes[index], name)
    result.subgraphs += inner
    inputs, outputs = (
        [(name, index) for (name, _), (_, index) in zip(before, after, strict=False)]
        for before, after in zip(named, edges.edges_of(result), strict=True)
    )
    edges.set_edges(result, inputs, outputs)
    return result


def _unread(model: Any) -> list[int]:
    main = model.subgraphs[0]
    read = {*main.outputs, *(index for operator in main.operators for index in operator.inputs)}
    splits = (each for each in main.operators if file.op_name(model, each) in ("SPLIT", "SPLIT_V", "UNPACK"))
    return [index for operator in splits for index in operator.outputs if index not in read]


def _set_inner_graphs_aside(model: Any) -> list[Any]:
    """The bodies of loops and branches cannot be calibrated, so they stay in float, with their own weights."""
    inner, model.subgraphs, model.signatureDefs = (
        model.subgraphs[1:],
        model.subgraphs[:1],
        model.signatureDefs[:1],
    )
    for tensor in (tensor for subgraph in inner for tensor in subgraph.tensors):
        if file.values_of(model, tensor) is not None:
            model.buffers.append(copy.copy(model.buffers[tensor.buffer]))
            tensor.buffer = len(model.buffers) - 1
    return list(inner)
