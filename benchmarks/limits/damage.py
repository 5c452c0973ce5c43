"""A worker that damages the weights of a float TFLite model. No quantizer has a part in that."""

from pathlib import Path
from typing import Any

import numpy as np

from toolchains.formats.tflite import reader
from toolchains.formats.tflite.graph import LAYERS


def write(noise: float = 0, bits: int = 0) -> dict[str, Any]:
    """`noise` is a share of each filter's root mean square. `bits` rounds each filter to that many."""
    data, random = bytearray(Path("model.tflite").read_bytes()), np.random.default_rng(0)
    graph = reader.read(data)
    for node in (each for each in graph.nodes if each.op in LAYERS):
        _, place, _, axis = LAYERS[node.op]
        if (stored := node.inputs[place]).dtype != "float32" or not len(stored.data):
            continue
        weights = np.frombuffer(stored.data, np.float32).reshape(stored.shape)
        others = tuple(each for each in range(weights.ndim) if each != axis)
        if noise:
            weights += (
                noise * np.sqrt(np.square(weights).mean(others, keepdims=True)) * random.normal(size=stored.shape)
            )
        if bits:
            step = np.maximum(np.abs(weights).max(others, keepdims=True), 1e-30) / (2 ** (bits - 1) - 1)
            weights[...] = np.rint(weights / step) * step
    Path("result.tflite").write_bytes(data)
    return {**graph.describe(), "rewrites": []}
