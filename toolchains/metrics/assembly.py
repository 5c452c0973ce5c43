"""Joins the outputs that `split_outputs` took apart."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from toolchains.metrics.intervals import Array

Outputs = Mapping[str, Array]


def join(parts: Outputs, steps: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    outputs = dict(parts)
    for step in steps:
        given = [outputs.pop(name) for name in step["inputs"]]
        if step["op"] == "concatenate":
            outputs[step["output"]] = np.concatenate(given, step["axis"])
        elif step["op"] == "transpose":
            outputs[step["output"]] = given[0].transpose(step["axes"])
        else:
            outputs[step["output"]] = given[0].reshape([-1 if size is None else size for size in step["shape"]])
    return outputs
