"""Matches the channels of a quantized model to its float model's, as `toolchains.dataflow.matching` describes."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from toolchains import parallel, progress, scales
from toolchains.dataflow import matching
from toolchains.dataflow.channels import Channels
from toolchains.formats.tflite import file
from toolchains.formats.tflite.graph import LAYERS
from toolchains.formats.tflite.runner import Array
from toolchains.formats.tflite.stepwise import Kernel, alone, computed_inputs, encoded, scale_of

T = TypeVar("T")
_CLAMPS = {0: (-math.inf, math.inf), 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}
"""The range of each fused activation that only clamps, by its number."""


class _Walk:
    """Runs a model an operator at a time, on all the samples, and keeps only the values that are still needed."""

    def __init__(self, model: Any, samples: Sequence[Sequence[Array]]) -> None:
        self.model, self.main, self._count = model, model.subgraphs[0], len(samples)
        self._readers = Counter(index for operator in self.main.operators for index in operator.inputs)
        inputs = enumerate(self.main.inputs)
        self.values = {index: [encoded(model, index, each[place]) for each in samples] for place, index in inputs}
        """What tensors hold for each sample, by their index."""

    def step(self, operator: Any, results: Sequence[Sequence[Array]] | None = None) -> None:
        """Runs the operator, unless its `results` for each sample are given."""
        given = computed_inputs(self.model, operator)
        if results is None:
            samples = [[self.values[index][sample] for index in given] for sample in range(self._count)]
            results = list(self._in_threads(operator, Kernel(alone(self.model, operator)), samples))
        self.values |= {index: [each[place] for each in results] for place, index in enumerate(operator.outputs)}
        self._readers.subtract(operator.inputs)
        for index in (each for each in given if not self._readers[each]):
            del self.values[index]

    def sums(self, layer: Any) -> Iterator[Array]:
        """Gives a layer's results before its activation and their rounding, by computing it in float."""
        data = layer.inputs[LAYERS[file.op_name(self.model, layer)][0]]
        model = alone(self.model, layer)
        for tensor in (each for each in model.subgraphs[0].tensors if file.scales_of(each)):
            if (stored := file.values_of(model, tensor)) is not None:
                shape, axis = file.shape_of(tensor), tensor.quantization.quantizedDimension
                steps = np.reshape(file.scales_of(tensor), [-1] + [1] * (len(shape) - axis - 1))
                file.set_values(model, tensor, (stored.reshape(shape) * steps).astype(np.float32))
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
        operator = model.subgraphs[0].operators[0]
        operator.builtinOptions = copy.copy(operator.builtinOptions)
        operator.builtinOptions.fusedActivationFunction = 0
        kernel, scale = Kernel(model), scale_of(self.main.tensors[data])
        return self._in_threads(layer, lambda each: kernel([scales.decode(each, *scale)])[0], self.values[data])

    def _in_threads(self, operator: Any, run: Callable[[Any], T], samples: Sequence[Any]) -> Iterator[T]:
        used = (self.main.tensors[index] for index in (*operator.inputs, *operator.outputs) if index >= 0)
        threads = parallel.threads_for(4 * sum(math.prod(file.shape_of(each)) for each in used))
        return parallel.in_order(run, samples, threads)


def match(float_model: Any, model: Any, samples: Sequence[Sequence[Array]]) -> int:
    """Edits `model`, and gives the number of layers that it changed. The samples are in the models' layout."""
    twins = _twins(float_model, model)
    source, built = _Walk(float_model, samples), _Walk(model, samples)
    wanted, count = dict[Any, Channels](), 0
    for walk, operator in progress.through_all([(w, each) for w in (source, built) for each in w.main.operators]):
        results = None
        if walk is source and operator in twins.values():
            wanted[operator] = _measured(sums := list(source.sums(operator)))
            if ends := _CLAMPS.get(operator.builtinOptions.fusedActivationFunction):
                results = [[np.clip(each, *ends, out=each)] for each in sums]
        elif operator in twins:
            count += _mend(model, operator, wanted[twins[operator]], _measured(built.sums(operator)))
        walk.step(operator, results)
    return count


def _measured(sums: Iterable[Array]) -> Channels:
    found = Channels()
    for each in sums:
        found.add(each)
    return found


def _twins(float_model: Any, model: Any) -> Mapping[Any, Any]:
    """Pairs each 8-bit layer with the float one, if it has a scale for each channel and shares no weights or bias."""

    def name(owner: Any, layer: Any) -> str:
        return file.name_of(owner.subgraphs[0].tensors[layer.outputs[0]]).removesuffix("_quantized")

    main, layers = model.subgraphs[0], file.operators(float_model, *LAYERS)
    names, floats = (
        Counter(name(float_model, each) for each in layers),
        {name(float_model, each): each for each in layers},
    )
    readers, found = Counter(index for operator in main.operators for index in operator.inputs), {}
    for layer in (each for each in file.operators(model, *LAYERS) if names[name(model, each)] == 1):
        data, weights, bias = ([*layer.inputs, -1, -1][place] for place in LAYERS[file.op_name(model, layer)][:3])
        own = all(readers[each] == 1 and file.constant_at(model, each) is not None for each in (weights, bias))
        by_channel = len(file.scales_of(main.tensors[weights])) == file.shape_of(main.tensors[layer.outputs[0]])[-1]
        if own and by_channel and file.type_of(main.tensors[data]) == "int8" and file.constant_at(model, data) is None:
            found[layer] = floats[name(model, layer)]
    return found


def _mend(model: Any, layer: Any, wanted: Channels, found: Channels) -> bool:
    places, tensors = LAYERS[file.op_name(model, layer)][:3], model.subgraphs[0].tensors
    data, weights, bias = (tensors[layer.inputs[place]] for place in places)
    given, result = (file.scales_of(each)[0] for each in (data, tensors[layer.outputs[0]]))
    old = matching.Layer(given, np.array(file.scales_of(weights)), np.asarray(file.values_of(model, bias)), result)
    if new := matching.mended(old, wanted, found):
        weights.quantization.scale, bias.quantization.scale = new.weight_steps, new.bias_steps
        file.set_values(model, bias, new.bias)
    return bool(new)
