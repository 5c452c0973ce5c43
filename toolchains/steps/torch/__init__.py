"""What the drivers that export from PyTorch share."""

from dataclasses import replace
from pathlib import Path

from toolchains.action import Result
from toolchains.driver import Job, Model
from toolchains.envs.pins import Environment
from toolchains.steps import onnx_export

ENVIRONMENT = Environment("torch", Path(__file__).with_name("pins.txt"), megabytes=1350)


def edited(job: Job, result: Result, options: onnx_export.OnnxOptions) -> Model:
    """Finishes the export of an action that wrote `model.onnx` at fixed shapes.

    The action may also report the model's `preprocess` and `labels`.
    """
    exported = Model(result.outputs["model.onnx"], ".onnx")
    model = onnx_export.export(job, exported, options.model_copy(update={"shapes": {}}))
    model = replace(model, labels=tuple(result.data.get("labels", ())))
    # Behind a cut, the inputs are no longer pictures.
    return model if options.inputs else replace(model, preprocess=result.data.get("preprocess", {}))
