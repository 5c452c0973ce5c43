"""Measures `model.onnx` against `float.onnx`, for the escalation."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from toolchains.formats.onnx.runtime import Runtime
from toolchains.steps.escalation import assessing
from toolchains.steps.real_values import on_real_values


def assess(scales: Mapping[str, Any], **reading: Any) -> dict[str, Any]:
    return assessing.assess(
        [Runtime("float.onnx").run, partial(on_real_values, Runtime("model.onnx").run, **scales)], **reading
    )
