"""Holds the facts that the programs of a package are filled in from."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toolchains.launch.buffers import Tensor, to_buffer
from toolchains.launch.companions import Installation
from toolchains.launch.runners import Runner
from toolchains.samples.stream import Array
from toolchains.targets.launch import Launch

_KEYS = ("name", "shape", "dtype", "scale", "zero_point", "axes", "padded_shape")


@dataclass(frozen=True)
class Sample:
    """One input, and what the host made of it. The arrays are real values in the source's layout."""

    inputs: Sequence[Array]
    outputs: Sequence[Array]
    picture: bytes
    """The input as a PNG file, if it is a picture."""
    real: bool
    tolerances: Sequence[float]
    """There is one for each output."""


@dataclass(frozen=True)
class PackageSpec:
    manifest: Mapping[str, Any]
    model: str
    """The file's path in the package."""
    runner: Runner
    launch: Launch
    options: Mapping[str, object] = field(default_factory=dict)
    """The compiler's options."""
    ops: Sequence[str] = ()
    inputs: Sequence[Tensor] = ()
    """They are as the runner takes them. Each also has `source_shape`, and its pixels' `layout`, `mean` and `std`."""
    outputs: Sequence[Tensor] = ()
    sample: Sample | None = None
    no_sample: str = ""
    """Why there is no sample."""
    labels: bool = False
    installation: Installation | None = None
    results: Mapping[str, str] = field(default_factory=dict)
    """What the build measured, in words, each under its heading."""

    @property
    def pictures(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor["layout"]]

    @property
    def repeatable(self) -> bool:
        keeps_state = self.runner.keeps_state and any(re.search(self.runner.keeps_state, op) for op in self.ops)
        return bool(self.sample) and not keeps_state

    def buffers(self) -> list[bytes]:
        given = zip(self.sample.inputs, self.inputs, strict=True) if self.sample else ()
        return [to_buffer(values, tensor).tobytes() for values, tensor in given]


def _described(tensor: Tensor, source: Tensor | None, runner: Runner) -> dict[str, object]:
    described = {key: tensor[key] for key in _KEYS if key in tensor}
    # Where the source has integers with no scale, its samples and results are those integers as they are.
    bare = source is not None and "int" in source["dtype"] and not source["scale"]
    if bare or runner.converts:
        described |= {"scale": None, "zero_point": None}
    return described


def _shaped(values: Any, layout: str | None) -> Any:
    """Nests a value for each channel so that it broadcasts over the source's layout."""
    return [[[each]] for each in values] if isinstance(values, list) and layout == "nchw" else values


def input_for(
    tensor: Tensor, source: Tensor, values: Array, preprocess: Mapping[str, Any], runner: Runner
) -> tuple[Tensor, Array]:
    """Gives the input as the runner takes it, and the sample's values for it."""
    layout, pixels = source["layout"], source["pixels"]
    normal = {key: _shaped(preprocess[key], layout) for key in ("mean", "std")}
    described = _described(tensor, source, runner) | {"source_shape": source["shape"], "layout": layout}
    if "runtime_applies" in tensor:
        values = values * np.array(normal["std"], np.float32) + np.array(normal["mean"], np.float32)
        values, normal = np.rint(values) if pixels else values, {"mean": 0.0, "std": 1.0}
    if runner.converts:
        whole = pixels and len(tensor["shape"]) == 4 and (normal["mean"], normal["std"]) == (0, 1)
        described["dtype"] = "uint8" if whole else "float32" if values.dtype.kind == "f" else values.dtype.name
    return described | normal, values


def output_for(tensor: Tensor, source: Tensor | None, values: Array, runner: Runner) -> Tensor:
    described = _described(tensor, source, runner) | {"source_shape": list(values.shape)}
    if values.size != math.prod(size or 0 for size in tensor["shape"]):  # its size depends on the input
        described |= {"shape": list(values.shape), "axes": None}
    return described | ({"dtype": "float32"} if runner.converts else {})
