"""Opens a model in LiteRT."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from toolchains import parallel
from toolchains.formats.tflite.runner import Array, Axes, Details, TfliteSession


class Runtime(TfliteSession):
    """Raises ValueError or RuntimeError if LiteRT refuses the model."""

    def __init__(self, path: str, keep_tensors: bool = False, reference: bool = False, xnnpack: bool = True) -> None:
        kernels = "BUILTIN_REF" if reference else "AUTO" if xnnpack else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
        try:
            interpreter = open_with(path, kernels, keep_tensors)
            self.delegate_refused = False
        except RuntimeError:  # XNNPACK takes some nodes and then fails to prepare them.
            if reference:
                raise
            interpreter = open_with(path, "BUILTIN_WITHOUT_DEFAULT_DELEGATES", keep_tensors)
            self.delegate_refused = True
        super().__init__(interpreter)
        self._opened_as = path, keep_tensors, reference, xnnpack
        self._idle = [self]

    def tensor(self, index: int) -> Array:
        """Gives a float tensor's values after a run with `keep_tensors`."""
        try:
            return np.asarray(self.interpreter.get_tensor(index))
        except ValueError:  # It has no elements.
            return np.zeros(0, np.float32)

    def memory(self) -> int:
        """Gives the most bytes that its tensors can take up."""
        tensors = self.interpreter.get_tensor_details()
        return sum(math.prod(map(int, each["shape"])) * np.dtype(each["dtype"]).itemsize for each in tensors)

    def run_on_any_thread(self, sample: Sequence[Array], input_axes: Axes, output_axes: Axes) -> list[Array]:
        with self.borrowed() as own:
            return own.run(sample, input_axes, output_axes)

    def borrowed(self) -> AbstractContextManager[Runtime]:
        """Lends this runtime, or another one for the same model if a thread is using this one."""
        return parallel.borrowed(self._idle, lambda: Runtime(*self._opened_as))


def open_with(path: str, kernels: str, keep_tensors: bool = False, shapes: Sequence[Sequence[int]] = ()) -> Any:
    """`kernels` names an OpResolverType. With `shapes`, the inputs are resized to those."""
    # It warns of the memory that this takes with XNNPACK, which then runs one operator at a time.
    warnings.filterwarnings("ignore", ".*experimental_preserve_all_tensors")
    interpreter = Interpreter(
        model_path=path,
        experimental_preserve_all_tensors=keep_tensors,
        experimental_op_resolver_type=OpResolverType[kernels],
    )
    for place, shape in enumerate(shapes):
        interpreter.resize_tensor_input(interpreter.get_input_details()[place]["index"], shape)
    interpreter.allocate_tensors()
    return interpreter


def details_after_a_run(path: str) -> list[Details] | None:
    """Gives the details of every tensor, or None if LiteRT cannot run the model on random inputs."""
    try:
        runner = TfliteSession(open_with(path, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"))
        runner.run(runner.probe(0), [None] * len(runner.inputs))
    except (RuntimeError, ValueError) as error:
        print(f"LiteRT cannot run {path} on random inputs: {error}")
        return None
    return list(runner.interpreter.get_tensor_details())
