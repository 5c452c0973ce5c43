"""Gives a quantized model its edge types, and checks the result."""

from __future__ import annotations

from typing import Any

from toolchains.errors import ToolFailure, brief
from toolchains.formats.tflite import edges, file, reader
from toolchains.formats.tflite.runtime import Runtime


def cast(input_type: str | None, output_type: str | None) -> dict[str, object]:
    """This is the worker for a source that is already quantized."""
    data = finish(file.load("model.tflite"), input_type, output_type)
    changes = {"inputs": input_type, "outputs": output_type}
    return data | {"rewrites": [f"made the {side} {dtype}" for side, dtype in changes.items() if dtype]}


def finish(model: Any, input_type: str | None, output_type: str | None) -> dict[str, Any]:
    """Writes `result.tflite`, and describes it."""
    edges.set_types(model, input_type, output_type)
    file.raise_versions(model)
    file.save(model, "result.tflite")
    try:
        Runtime("result.tflite")
    except (RuntimeError, ValueError) as error:
        raise ToolFailure(f"LiteRT refuses the quantized model: {brief(error)}") from None
    return reader.view("result.tflite").describe()
