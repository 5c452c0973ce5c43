"""Reads a `.rknn` file: a header of 64 bytes, a flatbuffer, and a summary in JSON.

Rockchip does not publish the format. The slots are those of Netron's schema, which leaves those of the scales unnamed.
"""

from __future__ import annotations

import json
import math
import struct
from dataclasses import dataclass
from typing import Any

from toolchains.formats.tflite.flatbuffer import Damaged, Table, root

_HEADER = 64
_NHWC = [0, 2, 3, 1]
_SAME_SCALE = 1e-3
"""Calibration rounds a little differently on another processor."""


@dataclass(frozen=True)
class Compiled:
    chip: str
    version: str
    inputs: list[dict[str, Any]]
    """Inputs and outputs are in the form in which `rknn_query` describes them to an application."""
    outputs: list[dict[str, Any]]
    scales: dict[str, tuple[float, ...]]
    """It has every quantized tensor, weights included."""

    @property
    def precision(self) -> str:
        """Plain integers, such as tokens, have a scale of 1 at either precision."""
        return "int8" if any(set(each) != {1} for each in self.scales.values()) else "fp16"

    def is_quantized_like(self, other: Compiled) -> bool:
        def close(ours: tuple[float, ...], theirs: tuple[float, ...]) -> bool:
            pairs = zip(ours, theirs, strict=False)
            return len(ours) == len(theirs) and all(math.isclose(*pair, rel_tol=_SAME_SCALE) for pair in pairs)

        return self.scales.keys() == other.scales.keys() and all(
            close(ours, other.scales[name]) for name, ours in self.scales.items()
        )


def _edge(tensor: Table, forms: dict[str, Any]) -> dict[str, Any]:
    name, shape = tensor.text(5), list(tensor.numbers(4, "i"))
    dtype = forms[name]["dtype"]
    axes = _NHWC if forms[name]["layout"] == "NHWC" and len(shape) == 4 else None
    scales, zero_points = tensor.numbers(10, "f"), tensor.numbers(11, "i")
    quantized = bool(scales) and not dtype.startswith("float")
    return {
        "name": name,
        "shape": [shape[axis] for axis in axes] if axes else shape,
        "dtype": dtype,
        "scale": scales[0] if quantized else None,
        "zero_point": zero_points[0] if quantized else None,
        "axes": axes,
    }


def read(data: bytes) -> Compiled:
    if len(data) < _HEADER or data[:4] != b"RKNN":
        raise Damaged("it does not start with RKNN")
    end = _HEADER + struct.unpack_from("<Q", data, 16)[0]
    try:
        json.loads(data[end + 8 :])  # it comes last, so a file that was cut short fails here
        model = root(memoryview(data)[_HEADER:end])
        graph = model.tables(2)[0]
        tensors = graph.tables(0)
        inputs, outputs = (
            [_edge(tensors[index], json.loads(model.text(forms))) for index in graph.numbers(indices, "i")]
            for indices, forms in ((2, 12), (3, 13))
        )
    except (LookupError, ValueError):
        raise Damaged("it is cut short, or of a format that this modelmake does not know") from None
    scales = {each.text(5): found for each in tensors if (found := each.numbers(10, "f"))}
    return Compiled(model.text(8), model.text(7).partition("(")[0], inputs, outputs, scales)
