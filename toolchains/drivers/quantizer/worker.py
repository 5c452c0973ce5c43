from __future__ import annotations

import copy
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_quantizer import algorithm_manager, model_modifier, params_generator, qtyping, recipe_manager

from toolchains.drivers.quantizer.cast import finish
from toolchains.errors import ToolFailure
from toolchains.tflite import edges, file, graph, repair

# The quantizer leaves in float every operator that it does not know, though runtimes and NPUs have integer
# kernels for these. While it works, each passes for one that it knows and that has the same rule for scales.
_PASSES_FOR = {
    **dict.fromkeys(("ABS", "EXP", "LEAKY_RELU", "RELU6"), "GELU"),
    **dict.fromkeys(("EXPAND_DIMS", "REDUCE_MAX", "SPLIT_V", "SQUEEZE"), "RESHAPE"),
    "MINIMUM": "MAXIMUM",
}
_PASSES_FOR_AT_8_BITS = {
    **dict.fromkeys(("ELU", "RELU_N1_TO_1"), "GELU"),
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
) -> dict[str, Any]:
    model = file.load("model.tflite")
    rewrites = repair.widen_fp16(model)
    repair.close_shapes(model)
    ranges: repair.Ranges = {}
    if precision in _ACTIVATION_BITS:
        stored = json.loads(Path("ranges.json").read_text())
        ranges = {int(index): (low, high) for index, (low, high) in stored.items()}
        rewrites += repair.infinite_padding(model, ranges)
    if precision != "fp32":
        model = _quantized(model, _recipe(precision, per_channel, per_channel_dense), ranges, precision)

    data = finish(model, input_type, output_type)
    if data["precision"] != precision and {data["precision"], precision} != {"int8", "uint8"}:
        raise ToolFailure(
            f"the quantizer was asked for {precision}, but the tensors of its result say {data['precision']}.\n"
            "Fix: choose another precision; the model may have no layer that this one applies to"
        )
    warnings = []
    if ranges and (floats := Counter(graph.unquantized(file.view("result.tflite")))):
        listed = ", ".join(f"{count} {op}" for op, count in floats.items())
        warnings.append(f"these operators stay in float, which no integer NPU runs: {listed}")
    return data | {"rewrites": rewrites, "warnings": warnings}


def _recipe(precision: str, per_channel: bool, per_channel_dense: bool) -> Any:
    recipe, ops = recipe_manager.RecipeManager(), qtyping.TFLOperationName
    if precision == "fp16":
        casting = algorithm_manager.AlgorithmName.FLOAT_CASTING
        recipe.add_weight_only_config(".*", ops.ALL_SUPPORTED, 16, algorithm_key=casting)
        return recipe
    for op, by_channel in (
        (ops.ALL_SUPPORTED, per_channel),
        (ops.FULLY_CONNECTED, per_channel_dense),
        (ops.BATCH_MATMUL, False),
    ):
        granularity = qtyping.QuantGranularity["CHANNELWISE" if by_channel else "TENSORWISE"]
        if precision == "dynamic-int8":
            recipe.add_dynamic_config(".*", op, 8, granularity)
        else:
            recipe.add_static_config(".*", op, _ACTIVATION_BITS[precision], 8, granularity)
    return recipe


def _quantized(model: Any, recipe: Any, ranges: repair.Ranges, precision: str) -> Any:
    named = edges.edges_of(model)
    edges.set_edges(model, *named)  # the quantizer needs a signature, and goes by tensors' names
    main, inner = model.subgraphs[0], _set_inner_graphs_aside(model)
    # Of rank 0: a range of its tensor's rank crashes the quantizer when a constant of lower rank shares it.
    statistics = {
        main.tensors[index].name.decode(): {"min": np.array(low, np.float32), "max": np.array(high, np.float32)}
        for index, (low, high) in ranges.items()
        if file.values_of(model, main.tensors[index]) is None  # widened weights were computed when calibrated
    }
    real_names = [file.OP_NAMES.get(code.builtinCode, "") for code in model.operatorCodes]
    passes_for = (_PASSES_FOR | (_PASSES_FOR_AT_8_BITS if precision != "int16x8" else {})) if ranges else {}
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
        [(name, index) for (name, _), (_, index) in zip(before, after, strict=True)]
        for before, after in zip(named, edges.edges_of(result), strict=True)
    )
    edges.set_edges(result, inputs, outputs)
    return result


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
