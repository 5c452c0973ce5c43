"""What the drivers that export from PyTorch share."""

from dataclasses import replace
from pathlib import Path

from toolchains.action import Result
from toolchains.driver import Job, Model
from toolchains.envs.pins import Environment
from toolchains.steps import onnx_export, samples

ENVIRONMENT = Environment("torch", Path(__file__).with_name("pins.txt"), megabytes=1350)


def edited(job: Job, result: Result, options: onnx_export.OnnxOptions) -> Model:
    """Finishes the export of an action that wrote `model.onnx` at fixed shapes.

    The action may also report the model's `preprocess`, `labels` and `task`.
    """
    exported = Model(result.outputs["model.onnx"], ".onnx")
    model = onnx_export.export(job, exported, options.model_copy(update={"shapes": {}}))
    stated = onnx_export.after_cuts(result.data, options)
    return replace(samples.with_classes(model, stated), preprocess=stated.get("preprocess", {}))
