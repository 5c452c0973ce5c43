"""Runs an ONNX model on every sample."""

from __future__ import annotations

from toolchains.errors import ToolFailure, brief
from toolchains.onnx import graph
from toolchains.onnx.runtime import Runtime
from toolchains.samples import stream


def infer() -> None:
    runtime = Runtime("model.onnx")
    names = [{"name": value.name} for value in graph.load("model.onnx").graph.output]
    try:
        stream.write("outputs.bin", map(runtime.run, stream.read("samples.bin")), names)
    except Exception as error:
        raise ToolFailure(f"ONNX Runtime cannot run the source on these samples: {brief(error)}") from None
