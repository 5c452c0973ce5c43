"""Makes a TFLite model of any precision, with Google's AI Edge Quantizer."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from toolchains.action import Action, Input, Product, Worker
from toolchains.driver import Driver, Job, Model, Variant
from toolchains.envs.pins import Environment
from toolchains.errors import Mistake
from toolchains.options import AnyCase, Options
from toolchains.precisions import satisfies
from toolchains.steps import litert, samples
from toolchains.tflite import kernels

ENVIRONMENT = Environment("ai-edge-quantizer", Path(__file__).with_name("pins.txt"), megabytes=280)

# The precisions that quantize activations, each with the edge types that it allows, its default first.
_EDGE_TYPES = {
    "int8": ("int8", "uint8", "float32"),
    "uint8": ("uint8", "int8", "float32"),
    "int16x8": ("int16", "int8", "float32"),
}
_KERNELS = {"int8": "int8", "uint8": "int8", "int16x8": "int16", "dynamic-int8": "hybrid"}
_EDITING = litert.modules("edges", "file", "runtime")

EdgeType = Annotated[Literal["float32", "int8", "uint8", "int16"], AnyCase]


class QuantizerOptions(Options):
    calibration_method: Annotated[Literal["minmax", "percentile"], AnyCase] = Field(
        "minmax", description="Cover every value that the samples give, or leave out the rarest."
    )
    percentile: float = Field(99.99, gt=50, le=100, description="The share of values to keep at each end.")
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
    allowed = _EDGE_TYPES.get(variant.precision, ("float32",))
    for key in ("input_type", "output_type"):
        if (value := getattr(options, key)) not in (None, *allowed):
            yield key, f'{key} "{value}" does not suit {variant.precision}.\nFix: use {" or ".join(allowed)}'
    # Whether another kind of source is already quantized is known only once it has been read.
    if variant.precision in _EDGE_TYPES and not variant.calibration and variant.source.endswith(".onnx"):
        yield "calibration", _no_calibration(variant)


def _no_calibration(variant: Variant) -> str:
    return (
        f"{variant.precision} needs calibration samples.\n"
        "Fix: set files in [calibration] to a folder of typical inputs: images, .npy or .npz"
    )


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
        raise Mistake(
            f"the source is already quantized as {model.precision} (read from its tensors), and cannot become "
            f'{precision}.\nFix: start from the float model, or set precision = "{model.precision}" '
            "for a target that has it"
        )

    inputs: dict[str, Input] = {"model.tflite": model.file}
    settings: dict[str, Any] = {"precision": precision}
    if precision not in ("fp32", "fp16"):
        settings["per_channel"] = options.per_channel
        settings["per_channel_dense"] = options.per_channel and options.per_channel_dense
    if precision in _EDGE_TYPES:
        inputs["ranges.json"] = _calibrate(job, source, model, options)
        settings["input_type"] = options.input_type or _EDGE_TYPES[precision][0]
        settings["output_type"] = options.output_type or _EDGE_TYPES[precision][0]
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
    if not job.variant.calibration:
        raise Mistake(_no_calibration(job.variant))
    prepared = samples.prepare(job, source, job.variant.calibration)
    settings: dict[str, Any] = {
        "input_axes": litert.axes_of(model.inputs),
        "calibration_method": options.calibration_method,
    }
    if options.calibration_method == "percentile":
        settings["percentile"] = options.percentile
    elif options.percentile != QuantizerOptions().percentile:
        job.warn('percentile has no effect without calibration_method = "percentile"')
    action = Action(
        "calibrate",
        litert.ENVIRONMENT,
        Worker(f"{__name__}.calibrate", "calibrate", (*litert.modules("runtime"), *samples.RANGES)),
        inputs={"model.tflite": model.file, "samples.bin": prepared.outputs["samples.bin"]},
        outputs=("ranges.json",),
        options=settings,
    )
    return job.run(action).outputs["ranges.json"]


def _passed_through(job: Job, model: Model, types: dict[str, Any]) -> Model:
    """A source at the right precision keeps its bytes, unless other edge types are asked for."""
    sides = zip(types.values(), (model.inputs, model.outputs), strict=True)
    if all(dtype in (None, tensor["dtype"]) for dtype, tensors in sides for tensor in tensors):
        return model
    if job.variant.precision not in _EDGE_TYPES:
        return model
    worker = Worker(f"{__name__}.cast", "cast", _EDITING)
    action = Action("cast", litert.ENVIRONMENT, worker, {"model.tflite": model.file}, ("result.tflite",), types)
    return litert.model_from(job.run(action), model)


DRIVER = Driver(QuantizerOptions, (ENVIRONMENT, litert.ENVIRONMENT, samples.ENVIRONMENT), {"quantize": quantize}, check)
