"""Runs a model whose inputs and outputs may be quantized, for the workers of any runtime."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from toolchains import scales
from toolchains.samples.stream import Array

Tensors = Sequence[Mapping[str, Any]]


def on_real_values(
    run: Callable[[list[Array]], Sequence[Array]], sample: Sequence[Array], inputs: Tensors, outputs: Tensors
) -> list[Array]:
    """Takes and gives real values. `run` takes and gives the values that the model stores."""
    given = zip(sample, inputs, strict=True)
    encoded = [scales.encode(values, each["dtype"], each["scale"], each["zero_point"]) for values, each in given]
    results = zip(run(encoded), outputs, strict=True)
    return [scales.decode(values, each["scale"], each["zero_point"]) for values, each in results]
