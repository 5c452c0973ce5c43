"""Runs an ONNX model on every sample."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from toolchains import parallel
from toolchains.errors import ToolFailure, brief
from toolchains.formats.onnx.runtime import Runtime
from toolchains.samples import stream
from toolchains.steps.real_values import on_real_values

if TYPE_CHECKING:
    from toolchains.formats.onnx.graph import Edge

    Tensors = Sequence[Edge]


def infer(inputs: Tensors, outputs: Tensors) -> None:
    count = parallel.threads_for(os.path.getsize("model.onnx"))
    run_samples(Runtime("model.onnx", threads=parallel.cores() // count), inputs, outputs, count)


def run_samples(runtime: Runtime, inputs: Tensors, outputs: Tensors, threads: int = 1) -> None:
    """Runs `samples.bin` into `outputs.bin`. Both hold real values, even if the model's edges are quantized."""
    run = partial(on_real_values, runtime.run, inputs=inputs, outputs=outputs)
    try:
        results = parallel.in_order(run, stream.read("samples.bin"), threads)
        stream.write("outputs.bin", results, [{"name": each["name"]} for each in outputs])
    except Exception as error:
        raise ToolFailure(f"ONNX Runtime cannot run the model on these samples: {brief(error)}") from None
