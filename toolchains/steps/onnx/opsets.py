"""Converts a model to another opset."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import version_converter

from toolchains.errors import Mistake, brief
from toolchains.formats.onnx import graph, lowering
from toolchains.formats.onnx.runtime import Runtime

_ERROR = 1e-4
"""Of an output's largest value."""


def convert(opset: int) -> dict[str, Any]:
    model = graph.load("model.onnx")
    now, fix = graph.opset(model), f"Fix: export it with opset {opset}"
    reference = Runtime("model.onnx")
    sample = reference.probe()
    try:
        model = (lowering.lower if opset < now else version_converter.convert_version)(model, opset)
        graph.strip(model)
        onnx.checker.check_model(model)
        onnx.save(model, "result.onnx")
        found = Runtime("result.onnx").run(sample)
    except Exception as error:  # the converter's and ONNX Runtime's exceptions share no base
        cause = brief(error).rpartition(" failed: ")[2]
        raise Mistake(
            f"the model has opset {now}, and cannot be given the {opset} that its tool reads: {cause}\n{fix}"
        ) from None
    for value, want, got in zip(model.graph.output, reference.run(sample), found, strict=True):
        want, got = np.asarray(want, np.float64), np.asarray(got, np.float64)
        room = _ERROR * np.abs(want[np.isfinite(want)]).max(initial=0)
        if want.shape != got.shape or not np.allclose(got, want, rtol=0, atol=room, equal_nan=True):
            raise Mistake(f'converting the model from opset {now} to {opset} changed its output "{value.name}".\n{fix}')
    return {"operators": len(model.graph.node)}
