"""Converts ONNX to float TFLite with onnx2tf. Any driver gets it by asking for a `.tflite`."""

from dataclasses import replace
from pathlib import Path

from toolchains.action import Action, Worker
from toolchains.driver import Driver, Job, Model, Quantization
from toolchains.envs.pins import Environment
from toolchains.errors import Mistake
from toolchains.precisions import INTEGER
from toolchains.steps import litert

_LIBRARIES = ("onnx2tf.onnx2tf", "onnxsim", "ai_edge_litert.interpreter", "ai_edge_litert.schema_py_generated")
ENVIRONMENT = Environment(
    "onnx2tf", Path(__file__).with_name("pins.txt"), megabytes=450, preload=_LIBRARIES, memory_mb=500
)


def convert(job: Job, model: Model) -> Model:
    """A QDQ model comes out in float too, with its scales beside it."""
    if model.precision in ("dynamic-int8", "int16"):
        raise Mistake(
            f"the ONNX model is already quantized ({model.precision}), in a way that does not carry over to "
            "TFLite.\nFix: start from the float model"
        )
    scaled = model.precision in INTEGER
    outputs = ("result.tflite", *["scales.json"] * scaled)
    settings = {"scaled": scaled, "fixed_inputs": sorted(model.fixed_inputs)}
    worker = Worker(f"{__name__}.worker", "convert")
    result = job.run(Action("convert", ENVIRONMENT, worker, {"model.onnx": model.file}, outputs, settings))
    quantization = Quantization(source_scales=result if scaled else None)
    return replace(litert.model_from(result, model), quantization=quantization)


DRIVER = Driver(environments=(ENVIRONMENT, litert.ENVIRONMENT), converts={(".onnx", ".tflite"): convert})
