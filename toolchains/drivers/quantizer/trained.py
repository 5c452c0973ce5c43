"""The scales that came with the source, as the converter traced them to the float model's tensors."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolchains.drivers.quantizer.layers import Layer, listing
from toolchains.formats.tflite import file
from toolchains.formats.tflite.conditioning import LAYERS, Ranges

_MOST = 127


@dataclass(frozen=True)
class Trained:
    """Each field goes by the index of a tensor."""

    stated: Mapping[int, tuple[float, int]]
    """The source's steps and zero points. `ranges` and `constants` have the ranges that follow from them."""
    ranges: Ranges
    constants: Ranges
    weights: Mapping[int, list[float]]
    """A step for each channel, or one for all, or none if TFLite cannot hold the source's."""


def load(path: str) -> Trained | None:
    if not Path(path).exists():
        return None
    stored = json.loads(Path(path).read_text())
    return Trained(**{part: {int(index): each for index, each in table.items()} for part, table in stored.items()})


def magnitudes(trained: Trained, layer: Layer, rank: int) -> NDArray[Any] | None:
    """Gives the magnitudes that lead to the source's steps for the layer's weights, in a shape that broadcasts."""
    steps = trained.weights.get(-1 if layer.weights is None else layer.weights)
    if not steps or (len(steps) > 1 and layer.op not in LAYERS):
        return None
    axis = LAYERS[layer.op][3] if layer.op in LAYERS else 0
    return np.reshape(_MOST * np.array(steps), [-1 if each == axis else 1 for each in range(rank)])


def drop_idle_activations(model: Any) -> None:
    """Removes from a quantized model each RELU that was put back for the float model, and was not fused."""
    main = model.subgraphs[0]
    for operator in [each for each in main.operators if file.op_name(model, each) == "RELU"]:
        given, result = operator.inputs[0], operator.outputs[0]
        tensors = main.tensors[given], main.tensors[result]
        scales = [file.scales_of(each) for each in tensors]
        if not scales[0] or scales[0] != scales[1] or result in main.outputs:
            continue
        if all(each.quantization.zeroPoint[0] == -128 for each in tensors):
            main.operators = [each for each in main.operators if each is not operator]
            for reader in main.operators:
                reader.inputs = [given if index == result else index for index in reader.inputs]


def account(
    trained: Trained, before: Any, after: Any, layers: Collection[Layer], dtype: str
) -> tuple[list[str], list[str]]:
    """Gives the manifest's `rewrites` and `warnings`, from what the quantized model really holds for those layers."""
    tensors, floats = after.subgraphs[0].tensors, before.subgraphs[0].tensors
    same, changed, rounded, clipped = 0, [], [], 0
    for index, (step, zero_point) in trained.stated.items():
        if file.TYPE_NAMES[tensors[index].type] == dtype and (steps := file.scales_of(tensors[index])):
            if steps == [step] and tensors[index].quantization.zeroPoint[0] == zero_point:
                same += 1
            else:
                changed.append(f'"{floats[index].name.decode(errors="replace")}"')
    for layer in (each for each in layers if each.op in (*LAYERS, "BATCH_MATMUL") and each.weights is not None):
        index = int(layer.weights or 0)
        values, steps = file.values_of(before, floats[index]), file.scales_of(tensors[index])
        if values is None or not steps:
            continue
        if np.array_equal(np.array(trained.weights.get(index, ()), np.float32), steps):
            same += 1
            shape = file.shape_of(floats[index])
            most = magnitudes(trained, layer, len(shape))
            clipped += int((np.abs(values.reshape(shape)) * _MOST > (_MOST + 0.5) * np.asarray(most)).sum())
        else:
            rounded.append(f'"{layer.name}"')
    rewrites = [f"kept the source's scales on {same} tensors"]
    if changed:
        rewrites.append(f"gave {len(changed)} tensors other scales, which TFLite's kernels need: {listing(changed)}")
    if clipped:
        rewrites.append(f"moved {clipped} weights by one step, since TFLite's lie within 127 steps of zero")
    warning = (
        f"the weights of {len(rounded)} layers were rounded anew, since the source has no scale for them that suits "
        f"TFLite and [converter]: {listing(rounded)}.\nFix: quantize weights to symmetric int8 in the source"
    )
    return rewrites, [warning] * bool(rounded)
