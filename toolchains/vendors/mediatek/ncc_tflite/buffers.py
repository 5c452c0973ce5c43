"""The buffers that an application hands to a DLA, which itself shows neither types nor scales."""

import math
import re

from toolchains.driver import Tensor

_ROW_BYTES = 16
"""The MDLA starts each row at a multiple of this (hhlqwq/mtk_models: tools/runtime.py, on a Genio 720)."""


def _width(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(1, int(bits[0]) // 8) if bits else 1


def described(tensor: Tensor, native: bool) -> Tensor:
    """With `bytes`; and, where the compiler converts nothing, the MDLA's own type and `padded_shape`."""
    dtype, shape = tensor["dtype"], tensor["shape"]
    if not native:
        return {**tensor, "bytes": math.prod(shape) * _width(dtype)}
    dtype = "float16" if dtype == "float32" else dtype
    *rows, length = shape or [1]
    step = _ROW_BYTES // _width(dtype)
    padded = [*rows, math.ceil(length / step) * step]
    return {**tensor, "dtype": dtype, "padded_shape": padded, "bytes": math.prod(padded) * _width(dtype)}


def change(before: Tensor, after: Tensor) -> str | None:
    """What an application that went by the model's own shape and type would get wrong."""
    stored = after.get("padded_shape", before["shape"])
    if after["dtype"] == before["dtype"] and math.prod(stored) == math.prod(before["shape"]):
        return None
    return (
        f'on the board, "{before["name"]}" is in the MDLA\'s own layout: {after["dtype"]} {stored}, '
        f"not {before['dtype']} {before['shape']}"
    )


def needs_bridge(tensor: Tensor) -> bool:
    return change(tensor, described(tensor, native=True)) is not None
