"""Calls AI Edge Quantizer, with a choice of its own for each layer."""

import copy
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from ai_edge_quantizer import model_modifier, params_generator, qtyping, recipe_manager
from ai_edge_quantizer.utils.tfl_flatbuffer_utils import get_op_scope
from numpy.typing import ArrayLike

from toolchains.drivers.quantizer.layers import ONLY_8_BITS
from toolchains.formats.tflite import conditioning, edges, file, repair

# The quantizer leaves in float every operator that it does not know, though runtimes and NPUs have integer
# kernels for these. While it works, each passes for one that it knows and that has the same rule for scales.
_PASSES_FOR = {
    **dict.fromkeys(("ABS", "EXP", "LEAKY_RELU", "LOG", "RELU6"), "GELU"),
    **dict.fromkeys(("EXPAND_DIMS", "REDUCE_MAX", "SPLIT_V", "SQUEEZE"), "RESHAPE"),
    "MINIMUM": "MAXIMUM",
}
_PASSES_FOR_AT_8_BITS = {
    **dict.fromkeys(("ELU", "LOG_SOFTMAX", "RELU_0_TO_1", "RELU_N1_TO_1"), "GELU"),
    "PRELU": "MUL",
    **dict.fromkeys(ONLY_8_BITS, "RESHAPE"),
}
_FIXED_RANGES = {
    **dict.fromkeys((("LOGISTIC", 16), ("SOFTMAX", 16)), (0.0, 32767 / 32768)),
    ("LOG_SOFTMAX", 8): (-255 / 16, 0.0),
}
"""The kernels insist on these ranges for their results. The key has the bits of the activations."""


class Form(NamedTuple):
    """How one layer is quantized."""

    bits: int | None
    """The bits of its activations. With None, only its weights are quantized."""
    per_channel: bool = False


Forms = Mapping[int, Form]
"""Each layer's form, by the index of its first output. The layers that are not listed stay in float."""

Bounds = dict[int, tuple[ArrayLike, ArrayLike]]
"""The least and greatest values to scale each tensor for, by its index."""


@cache
def _recipe(form: Form | None) -> Any:
    recipe, every = recipe_manager.RecipeManager(), qtyping.TFLOperationName.ALL_SUPPORTED
    granularity = qtyping.QuantGranularity["CHANNELWISE" if form and form.per_channel else "TENSORWISE"]
    if form and form.bits:
        recipe.add_static_config(".*", every, form.bits, 8, granularity)
    elif form:
        recipe.add_dynamic_config(".*", every, 8, granularity)
    return recipe


class _ByLayer(recipe_manager.RecipeManager):
    """Chooses by exact name. The library's patterns cannot tell the last layer from the output of the same name."""

    def __init__(self, by_scope: Mapping[str, Form], by_side: Mapping[str, Form | None]) -> None:
        super().__init__()
        self._by_scope, self._by_side = by_scope, by_side

    def get_quantization_configs(self, op: Any, scope: str) -> Any:
        return _recipe(self._by_side.get(op.name, self._by_scope.get(scope))).get_quantization_configs(op, scope)


class _Settled(dict[str, Any]):
    """A range that ignores changes.

    The quantizer would make the range of a 16-bit SOFTMAX -1 to 1, and waste a bit of an 8-bit reader's.
    """

    def __setitem__(self, key: str, value: Any) -> None:
        pass


def quantized(float_model: Any, forms: Forms, bounds: Bounds, inputs: Form | None, outputs: Form | None) -> Any:
    """Gives a new model whose tensors keep their indices."""
    model = copy.deepcopy(float_model, {id(buffer.data): buffer.data for buffer in float_model.buffers})
    named = edges.edges_of(model)
    # The library needs a signature and unique names, and would leave in float a SPLIT's output that nothing reads.
    edges.set_edges(model, named[0], [*named[1], *((f"unread_{index}", index) for index in _unread(model))])
    main, inner = model.subgraphs[0], _set_inner_graphs_aside(model)
    # An activation's bounds have rank 0, since any other crashes it when a constant of lower rank shares the scale.
    # In float64, a range that was made from a scale gives that very scale back.
    statistics = {
        main.tensors[index].name.decode(): {"min": np.array(low, np.float64), "max": np.array(high, np.float64)}
        for index, (low, high) in bounds.items()
    }
    by_scope = {}
    for operator in main.operators:
        op, form = file.op_name(model, operator), forms.get(operator.outputs[0]) if operator.outputs else None
        if form and not (form.bits == 16 and op in _PASSES_FOR_AT_8_BITS):
            by_scope[get_op_scope(operator, main.tensors)] = form
            if (op, form.bits) in _FIXED_RANGES:
                low, high = map(np.array, _FIXED_RANGES[op, form.bits or 0])
                statistics[main.tensors[operator.outputs[0]].name.decode()] = _Settled(min=low, max=high)
    real_names = [file.OP_NAMES.get(code.builtinCode, "") for code in model.operatorCodes]
    passes_for = _PASSES_FOR | _PASSES_FOR_AT_8_BITS if bounds else {}
    disguised = {index: name for index, name in enumerate(real_names) if name in passes_for}
    for index, name in disguised.items():
        file.set_code(model.operatorCodes[index], passes_for[name])

    recipe = _ByLayer(by_scope, {"INPUT": inputs, "OUTPUT": outputs})
    generator = params_generator.ParamsGenerator(model)
    parameters = generator.generate_quantization_parameters(recipe, statistics, enable_progress_bar=False)
    result = file.parse(bytes(model_modifier.ModelModifier(model).modify_model(parameters, None, False)))

    for index, name in disguised.items():
        file.set_code(result.operatorCodes[index], name)
    for operator in file.operators(result, "ADD", "SUB"):
        if operator.builtinOptions:  # With this, the 16-bit kernels refuse most scales that are powers of two.
            operator.builtinOptions.potScaleInt16 &= (
                file.type_of(result.subgraphs[0].tensors[operator.outputs[0]]) != "int16"
            )
    result.subgraphs += inner
    new_inputs, new_outputs = (
        [(name, index) for (name, _), (_, index) in zip(before, after, strict=False)]
        for before, after in zip(named, edges.edges_of(result), strict=True)
    )
    edges.set_edges(result, new_inputs, new_outputs)
    repair.drop_dead_operators(result)
    conditioning.rank_integers(result)
    return result


def _unread(model: Any) -> list[int]:
    main = model.subgraphs[0]
    read = {*main.outputs, *(index for operator in main.operators for index in operator.inputs)}
    splits = file.operators(model, "SPLIT", "SPLIT_V", "UNPACK")
    return [index for operator in splits for index in operator.outputs if index not in read]


def _set_inner_graphs_aside(model: Any) -> list[Any]:
    """The bodies of loops and branches cannot be calibrated, so they stay in float, with their own weights."""
    inner = model.subgraphs[1:]
    del model.subgraphs[1:], model.signatureDefs[1:]
    for tensor in (tensor for subgraph in inner for tensor in subgraph.tensors):
        if file.values_of(model, tensor) is not None:
            model.buffers.append(copy.copy(model.buffers[tensor.buffer]))
            tensor.buffer = len(model.buffers) - 1
    return list(inner)
