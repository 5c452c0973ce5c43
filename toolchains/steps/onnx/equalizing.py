"""Evens out the channels of the float `model.onnx`, before any vendor's quantizer sees it."""

import logging
from pathlib import Path
from typing import Any

import onnx
from onnxruntime.quantization.quant_utils import optimize_model

from toolchains.dataflow import equalizing
from toolchains.dataflow.channels import Channels
from toolchains.formats.onnx import graph
from toolchains.formats.onnx.dataflow import Description
from toolchains.formats.onnx.equalizing import clip, rescale
from toolchains.formats.onnx.runtime import Runtime
from toolchains.samples import subset
from toolchains.steps.escalation import assessing

_RESULT = "result.onnx"


def equalize(worth: float) -> dict[str, Any]:
    """With no `rewrites`, the result is not to be used. That is so unless it spares more noise than `worth`."""
    logging.disable(logging.WARNING)
    optimize_model(Path("model.onnx"), Path(_RESULT))  # This folds constants and batch normalizations.
    model, samples = graph.load(_RESULT), subset.pick("samples.bin", equalizing.SAMPLES)
    graph.drop_unused_domains(model)
    described, count = Description(model), len(model.graph.node)
    seen = {name: Channels() for name in equalizing.to_measure(described.flow)}
    if seen:
        shown = graph.load(_RESULT)
        del shown.graph.output[:]
        shown.graph.output.extend(onnx.ValueInfoProto(name=name) for name in seen)
        onnx.save(shown, "open.onnx")
        for results in map(Runtime("open.onnx").run, samples):
            for channels, values in zip(seen.values(), results, strict=True):
                channels.add(values, 1)

    plan = equalizing.equalize(described.flow, seen)
    print(f"the noise that it would spare is {plan.spared:.2g} of the variance")
    rescale(model, described, plan)
    onnx.save(model, _RESULT)
    usable = plan.spared > worth and assessing.same_outputs(Runtime("model.onnx").run, Runtime(_RESULT).run, samples)
    added = len(model.graph.node) - count
    clip(model, plan.floors)
    graph.strip(model)
    onnx.save(model, _RESULT)
    return {"rewrites": [plan.account(added)] if usable else [], "added": added}
