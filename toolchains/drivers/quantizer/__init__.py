"""Makes a TFLite model of any precision, with Google's AI Edge Quantizer."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from toolchains.action import Action, Input, Product, Worker
from toolchains.driver import Driver, Job, Model, Variant
from toolchains.envs.pins import Environment
from toolchains.precisions import INTEGER, satisfies
from toolchains.steps import calibration, litert, samples
from toolchains.steps.calibration import EdgeType, edge_types
from toolchains.tflite import kernels

ENVIRONMENT = Environment("ai-edge-quantizer", Path(__file__).with_name("pins.txt"), megabytes=280)

_KERNELS = {"int8": "int8", "uint8": "int8", "int16x8": "int16", "dynamic-int8": "hybrid"}
_EDITING = litert.modules("edges", "file", "runtime")


class QuantizerOptions(calibration.CalibrationOptions):
    per_channel: bool = Field(True, description="A scale for each channel of a convolution's weights.")
    per_channel_dense: bool = Field(
        False, description="Likewise for dense layers. TFLite 2.8 runs those with wrong numbers."
    )
    suit_runtime: bool = Field(True, description="Leave in float what the target's runtime cannot compute in integers.")
    input_type: EdgeType | None = Field(None, description="The inputs' type, if not the precision's own.")
    output_type: EdgeType | None = Field(None, description="The outputs' type, if not the precision's own.")


def check(stage: str, variant: Variant, options: QuantizerOptions) -> Iterator[tuple[str, str]]:
    if variant.precision == "int16":
        yield (
            "precision",
            'TFLite has no 16-bit weights, so it cannot make int16.\nFix: precision = "int16x8"',
        )
        return
    yield from calibration.check_edge_types(variant, options, edge_types(variant.precision))
    yield from calibration.check_samples(variant)


def quantize(job: Job, source: Model, options: QuantizerOptions) -> Model:
    source = job.read(source)
    model = job.read(source, ".tflite")
    asked = _asked_types(job, options)
    if satisfies(model.precision, job.variant.precision):
        result = _passed_through(job, model, asked)
    else:
        result = _quantized(job, source, model, options)
    return replace(result, chosen_types=tuple(side for side, dtype in asked.items() if dtype))


def _asked_types(job: Job, options: QuantizerOptions) -> dict[str, Any]:
    implied = "uint8" if job.variant.precision == "uint8" else None
    return {"input_type": options.input_type or implied, "output_type": options.output_type or implied}


def _quantized(job: Job, source: Model, model: Model, options: QuantizerOptions) -> Model:
    precision = job.variant.precision
    if model.precision not in ("fp32", "fp16"):
        raise calibration.already_quantized(model, precision)

    inputs: dict[str, Input] = {"model.tflite": model.file}
    settings: dict[str, Any] = {"precision": precision}
    if precision not in ("fp32", "fp16"):
        settings["per_channel"] = options.per_channel
        settings["per_channel_dense"] = options.per_channel and options.per_channel_dense
    if precision in INTEGER:
        inputs["ranges.json"] = _calibrate(job, source, model, options)
        settings["input_type"] = options.input_type or edge_types(precision)[0]
        settings["output_type"] = options.output_type or edge_types(precision)[0]
    runtime, kernel = job.variant.runtime, _KERNELS.get(precision)
    lacking = [op for op in model.ops if runtime and kernel and kernels.only_in_float(op, kernel, runtime)]
    if lacking and options.suit_runtime:
        settings["float_ops"] = lacking
        job.warn(f"TFLite {runtime} has no {precision} {', '.join(lacking)}, so that is left in float")
    worker = Worker(
        f"{__name__}.worker",
        "quantize",
        (f"{__name__}.cast", "toolchains.precisions", *_EDITING, *litert.modules("conditioning", "halves", "repair")),
    )
    action = Action("quantize", ENVIRONMENT, worker, inputs, ("result.tflite",), settings)
    return litert.model_from(job.run(action), model)


def _calibrate(job: Job, source: Model, model: Model, options: QuantizerOptions) -> Product:
    settings = {"input_axes": litert.axes_of(model.inputs), **calibration.method(job, options)}
    action = Action(
        "calibrate",
        litert.ENVIRONMENT,
        Worker(f"{__name__}.calibrate", "calibrate", (*litert.modules("runtime"), *samples.RANGES)),
        inputs={"model.tflite": model.file, "samples.bin": calibration.prepared(job, source)},
        outputs=("ranges.json",),
        options=settings,
    )
    return job.run(action).outputs["ranges.json"]


def _passed_through(job: Job, model: Model, types: dict[str, Any]) -> Model:
    """A source at the right precision keeps its bytes, unless other edge types are asked for."""
    sides = zip(types.values(), (model.inputs, model.outputs), strict=True)
    if all(dtype in (None, tensor["dtype"]) for dtype, tensors in sides for tensor in tensors):
        return model
    if job.variant.precision not in INTEGER:
        return model
    worker = Worker(f"{__name__}.cast", "cast", _EDITING)
    action = Action("cast", litert.ENVIRONMENT, worker, {"model.tflite": model.file}, ("result.tflite",), types)
    return litert.model_from(job.run(action), model)


DRIVER = Driver(QuantizerOptions, (ENVIRONMENT, litert.ENVIRONMENT, samples.ENVIRONMENT), {"quantize": quantize}, check)
