"""Runs a model in any release's interpreter, on real values in the source model's layout. It keeps to Python 3.8."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Iterator, Optional, Sequence, TypedDict

import numpy as np
from numpy.typing import NDArray

from toolchains import scales
from toolchains.errors import ToolFailure, brief

Array = NDArray[Any]
Axes = Sequence[Optional[Sequence[int]]]
"""For each input or output, the order in which it holds the source's axes."""


class Details(TypedDict):
    """What an interpreter tells of a tensor."""

    name: str
    index: int
    shape: Array
    dtype: Any
    quantization: tuple[float, int]


class TfliteSession:
    def __init__(self, interpreter: Any) -> None:
        """The interpreter must have allocated its tensors."""
        self.interpreter = interpreter
        self.inputs = interpreter.get_input_details()

    def run(self, sample: Sequence[Array], input_axes: Axes, output_axes: Axes = ()) -> list[Array]:
        self.interpreter.reset_all_variables()  # Otherwise a result would depend on the samples before it.
        for tensor, moved in zip(self.inputs, in_layout(sample, input_axes)):
            encoded = scales.encode(moved, tensor["dtype"], *tensor["quantization"])
            self.interpreter.set_tensor(tensor["index"], encoded.reshape(tensor["shape"]))
        self.interpreter.invoke()
        results = []
        for tensor, axes in zip(self.interpreter.get_output_details(), output_axes):
            values = scales.decode(self.interpreter.get_tensor(tensor["index"]), *tensor["quantization"])
            results.append(values if axes is None else values.transpose(np.argsort(axes)))
        return results

    def probe(self, seed: int) -> list[Array]:
        """Makes up inputs: any step for a quantized one, 0 to 1 for floats, and 0 or 1 for what may be an index."""
        random, sample = np.random.RandomState(seed), []
        for tensor in self.inputs:
            dtype, shape = np.dtype(tensor["dtype"]), tuple(tensor["shape"])
            if dtype.kind == "f":
                sample.append(np.asarray(random.random_sample(shape), dtype))
            else:
                low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if tensor["quantization"][0] else (0, 1)
                steps = np.asarray(random.randint(low, high + 1, shape), dtype)
                sample.append(scales.decode(steps, *tensor["quantization"]))
        return sample


def in_layout(sample: Sequence[Array], input_axes: Axes) -> list[Array]:
    """Moves a sample's axes from the source's order to the model's."""
    return [values if axes is None else values.transpose(axes) for values, axes in zip(sample, input_axes)]


@contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Turns an interpreter's refusal of a model or a sample into a ToolFailure that starts with `what`."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise ToolFailure(f"{what}: {brief(error)}") from None
