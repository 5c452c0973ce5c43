"""Converts ONNX to float TFLite with onnx2tf. Any driver gets it by asking for a `.tflite`."""

from pathlib import Path

from toolchains.action import Action, Worker
from toolchains.driver import Driver, Job, Model
from toolchains.envs.pins import Environment
from toolchains.errors import Mistake
from toolchains.steps import litert

ENVIRONMENT = Environment("onnx2tf", Path(__file__).with_name("pins.txt"), megabytes=450)
_NEEDS = (
    f"{__name__}.axes",
    "toolchains.onnx.graph",
    "toolchains.onnx.runtime",
    *litert.modules("edges", "file", "repair", "runtime"),
)


def convert(job: Job, model: Model) -> Model:
    if model.precision not in ("fp32", "fp16"):
        raise Mistake(
            f"the ONNX model is already quantized ({model.precision}), and onnx2tf would leave its layers in "
            "float, off the NPU.\nFix: start from the float model, and give it [calibration] files"
        )
    worker = Worker(f"{__name__}.worker", "convert", _NEEDS)
    action = Action("convert", ENVIRONMENT, worker, {"model.onnx": model.file}, ("result.tflite",))
    return litert.model_from(job.run(action), model)


DRIVER = Driver(environments=(ENVIRONMENT, litert.ENVIRONMENT), converts={(".onnx", ".tflite"): convert})
