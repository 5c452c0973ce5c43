"""Ranks the layers of `model.tflite` by what the outputs of `float.tflite` lose when that layer alone is quantized.

Each trial gives the float model's values to one quantized operator, and runs the rest of the float model on its result.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from toolchains import parallel, progress, scales
from toolchains.dataflow.saturation import EVERYTHING, OutputSpans
from toolchains.errors import brief
from toolchains.formats.tflite import file, macs, reader, stepwise
from toolchains.formats.tflite.graph import CASTS, MOVES
from toolchains.formats.tflite.runner import Array, Axes, in_layout
from toolchains.formats.tflite.stepwise import Kernel, alone, computed_inputs, encoded, scale_of
from toolchains.samples import subset
from toolchains.steps.escalation import ranking

_MOST_SAMPLES, _FEWEST_TRIALS = 16, 20
_WORK, _WORK_OF_A_VALUE, _WORK_OF_A_NODE = 1e12, 50, 500_000
"""What a ranking may take, in multiply-accumulates. It is a count and not a time, so that every machine ranks alike."""
Values = dict[int, Array]


class _FloatModel:
    def __init__(self, model: Any) -> None:
        self.model, self.main = model, model.subgraphs[0]
        self._steps = [
            (computed_inputs(model, each), each.outputs, Kernel(alone(model, each))) for each in self.main.operators
        ]

    def changed(self, values: Mapping[int, Array], changes: Values) -> Values:
        """Adds to `changes` all that follows from them."""
        for inputs, outputs, kernel in self._steps:
            if outputs[0] not in changes and (outputs[0] not in values or not changes.keys().isdisjoint(inputs)):
                given = [changes[index] if index in changes else values[index] for index in inputs]
                changes.update(zip(outputs, kernel(given), strict=True))
        return changes

    def run(self, sample: Sequence[Array]) -> Values:
        given = zip(self.main.inputs, sample, strict=True)
        return self.changed({}, {index: encoded(self.model, index, values) for index, values in given})


class _Layer:
    """A quantized operator that reads and writes the float model's tensors."""

    def __init__(self, model: Any, operator: Any, twins: Mapping[int, int], name: str) -> None:
        self.name, self.op = name, file.op_name(model, operator)
        self._model, self._operator, self._twins = model, operator, twins
        self._inputs, self._kernel = computed_inputs(model, operator), Kernel(alone(model, operator))

    def __call__(self, values: Values) -> Values:
        results = self._kernel([encoded(self._model, index, values[self._twins[index]]) for index in self._inputs])
        tensors, pairs = self._model.subgraphs[0].tensors, zip(self._operator.outputs, results, strict=True)
        real = {self._twins[index]: scales.decode(each, *scale_of(tensors[index])) for index, each in pairs}
        return {index: each.reshape(values[index].shape) for index, each in real.items()}


def rank(input_axes: Axes, output_spans: OutputSpans) -> dict[str, object]:
    models = file.load("float.tflite"), file.load("model.tflite")
    if not all(map(stepwise.is_possible, models)):
        return {"layers": [], "samples": 0}
    try:
        with np.errstate(all="ignore"):
            return _ranked(_FloatModel(models[0]), models[1], input_axes, output_spans)
    except (RuntimeError, ValueError) as error:
        print(f"LiteRT cannot run the model an operator at a time: {brief(error)}")
        return {"layers": [], "samples": 0}


def _ranked(source: _FloatModel, model: Any, input_axes: Axes, output_spans: OutputSpans) -> dict[str, object]:
    layers, nodes = list(_layers(source.model, model)), reader.view("float.tflite").nodes
    work = sum(macs.count(each) + _WORK_OF_A_VALUE * each.output.size + _WORK_OF_A_NODE for each in nodes) / 2
    count = int(np.clip(_WORK / work / max(len(layers), 1), 1, _MOST_SAMPLES))
    samples = [in_layout(each, input_axes) for each in subset.pick("samples.bin", count)]
    if len(layers) > (most := max(_FEWEST_TRIALS, int(_WORK / work))):
        values = source.run(samples[0])
        layers = sorted(layers, key=lambda layer: _typical_error(layer, values), reverse=True)[:most]

    stored = [file.constant_at(source.model, index) is not None for index in source.main.outputs]
    outputs = zip(source.main.outputs, output_spans, stored, strict=True)
    spans = {index: span or EVERYTHING for index, span, is_stored in outputs if not is_stored}
    powers = np.zeros((len(layers), len(spans), 2))

    @np.errstate(all="ignore")
    def trial(values: Values, layer: _Layer) -> list[tuple[float, float]]:
        changes = source.changed(values, layer(values))
        return [ranking.powers(values[index], changes.get(index, values[index]), span) for index, span in spans.items()]

    threads = parallel.threads_for(os.path.getsize("float.tflite") + 4 * sum(node.output.size for node in nodes))
    for values in map(source.run, progress.through_all(samples)):
        powers += np.reshape(list(parallel.in_order(partial(trial, values), layers, threads)), powers.shape)
    return {"layers": ranking.worst_first(layers, powers), "samples": len(samples)}


def _layers(float_model: Any, model: Any) -> Iterator[_Layer]:
    """Tensors are paired by their names. A cast's two sides count as one tensor."""
    main, floats = model.subgraphs[0], float_model.subgraphs[0]
    computed = (*floats.inputs, *(index for operator in floats.operators for index in operator.outputs))
    named = {file.name_of(floats.tensors[index]): index for index in computed}
    names = (file.name_of(tensor) for tensor in main.tensors)
    twins = {index: named[name] for index, name in enumerate(names) if name in named}
    casts = [(each.inputs[0], each.outputs[0]) for each in file.operators(model, *CASTS)]
    for known, other in (*casts, *(pair[::-1] for pair in reversed(casts))):
        if known in twins:
            twins.setdefault(other, twins[known])
    for operator in (each for each in main.operators if file.op_name(model, each) not in (*MOVES, *CASTS)):
        used = (*computed_inputs(model, operator), *operator.outputs)
        rounds = any(index >= 0 and file.scales_of(main.tensors[index]) for index in operator.inputs)
        if rounds and all(index in twins for index in used):
            yield _Layer(model, operator, twins, file.name_of(floats.tensors[twins[operator.outputs[0]]]))


def _typical_error(layer: _Layer, values: Values) -> float:
    """Compares the error with the result's ordinary values, which a few large ones would hide."""
    index, found = next(iter(layer(values).items()))
    wanted = values[index].astype(np.float64)
    sizes = np.abs(wanted[wanted != 0])
    return float(np.nan_to_num(np.abs(found - wanted).mean() / np.median(sizes))) if sizes.size else 0
