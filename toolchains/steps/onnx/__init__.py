"""What every driver that takes an ONNX model may need."""

from dataclasses import replace
from pathlib import Path

from toolchains.action import Action, Input, Worker
from toolchains.driver import Infer, Job, Model
from toolchains.envs.pins import Environment
from toolchains.steps.inference import inference

ENVIRONMENT = Environment("onnx", Path(__file__).with_name("pins.txt"), megabytes=170)
MODULES = ("toolchains.onnx.graph", "toolchains.onnx.runtime")


def on_cpu(file: Input) -> Infer:
    worker = Worker(f"{__name__}.worker", "infer", (*MODULES, "toolchains.samples.stream"))
    return inference(ENVIRONMENT, worker, {"model.onnx": file})


def within_opsets(job: Job, model: Model, lowest: int, highest: int) -> Model:
    """The model at the nearest opset that a tool reads, once it has given the same outputs."""
    if model.opset is None or lowest <= model.opset <= highest:
        return model
    opset = max(lowest, min(model.opset, highest))
    worker = Worker(f"{__name__}.opsets", "convert", (*MODULES, "toolchains.onnx.lowering"))
    result = job.run(
        Action("opset", ENVIRONMENT, worker, {"model.onnx": model.file}, ("result.onnx",), {"opset": opset})
    )
    file, line = result.outputs["result.onnx"], f"converted opset {model.opset} to {opset}, and checked the outputs"
    return replace(
        model,
        file=file,
        opset=opset,
        operators=result.data["operators"],
        infer=on_cpu(file),
        rewrites=(*model.rewrites, line),
    )
