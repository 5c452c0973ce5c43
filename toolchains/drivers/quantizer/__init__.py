"""Makes a TFLite model of any precision, with Google's AI Edge Quantizer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from toolchains.action import Action, Input, Product, Worker
from toolchains.driver import Driver, Job, Model, Quantization, Variant
from toolchains.envs.pins import Environment
from toolchains.formats.tflite import kernels
from toolchains.formats.tflite.graph import WEIGHTED, plain_name
from toolchains.options import AnyCase
from toolchains.precisions import INTEGER, satisfies
from toolchains.steps import calibration, litert, samples
from toolchains.steps.calibration import EdgeType, edge_types

ENVIRONMENT = Environment(
    "ai-edge-quantizer",
    Path(__file__).with_name("pins.txt"),
    megabytes=280,
    preload=("ai_edge_quantizer",),
    memory_mb=300,
)

_KERNELS = {"int8": ("8", "int8"), "uint8": ("8", "int8"), "int16x8": ("16", "int16"), "dynamic-int8": ("0", "hybrid")}
"""The bits of each precision's activations, and its kind of kernel."""
_TO_PREPARE = ("DIV", "NEG", "SELECT", "SELECT_V2", "SHAPE", "SUM", "TANH", "TRANSPOSE")
_TO_PREPARE_FOR_16_BITS = ("HARD_SWISH", "PRELU")


class QuantizerOptions(calibration.CalibrationOptions):
    per_channel: bool = Field(True, description="A scale for each channel of a convolution's weights.")
    per_channel_dense: bool = Field(
        False, description="A scale for each channel of a dense layer, or of a product with a constant matrix."
    )
    rounding: Annotated[Literal["balanced", "nearest"], AnyCase] | None = Field(
        None, description="How weights are rounded. By default balanced, and with per_channel = false, nearest."
    )
    suit_runtime: bool = Field(True, description="Leave in float what the target's runtime cannot compute in integers.")
    keep_16bit: list[str] = Field([], description="Operator types, layer names or patterns to give 16-bit activations.")
    keep_float: list[str] = Field([], description="Operator types, layer names or patterns to leave in float.")
    input_type: EdgeType | None = Field(None, description="The inputs' type, if not the precision's own.")
    output_type: EdgeType | None = Field(None, description="The outputs' type, if not the precision's own.")


def check(stage: str, variant: Variant, options: QuantizerOptions) -> Iterator[tuple[str, str]]:
    if variant.precision == "int16":
        yield "precision", 'TFLite has no 16-bit weights, so it cannot make int16.\nFix: precision = "int16x8"'
        return
    yield from calibration.check_edge_types(variant, options, edge_types(variant.precision))
    yield from calibration.check_samples(variant)


def quantize(job: Job, source: Model, options: QuantizerOptions) -> Model:
    source = job.read(source)
    if source.suffix != ".tflite" and source.precision in ("fp32", "fp16"):
        calibration.expect_samples(job, source)
    model = job.read(source, ".tflite")
    if model.quantization.source_scales and not satisfies(source.precision, job.variant.precision):
        raise calibration.already_quantized(source, job.variant.precision)
    implied = "uint8" if job.variant.precision == "uint8" else None
    asked = {"input_type": options.input_type or implied, "output_type": options.output_type or implied}
    if satisfies(model.precision, job.variant.precision):
        if (options.keep_16bit or options.keep_float) and model.precision != "fp32":
            job.warn(f"keep_16bit and keep_float have no effect: the source is already {model.precision}")
        result = _passed_through(job, model, asked)
    else:
        result = _quantized(job, source, model, options)
    chosen = tuple(side for side, dtype in asked.items() if dtype)
    return replace(result, quantization=replace(result.quantization, chosen_types=chosen))


def _quantized(job: Job, source: Model, model: Model, options: QuantizerOptions) -> Model:
    precision, scales = job.variant.precision, model.quantization.source_scales
    if model.precision not in ("fp32", "fp16", "dynamic-int8") or "QUANTIZE" in model.operators.kinds:
        raise calibration.already_quantized(model, precision)
    renamed = model.quantization.renamed
    kept = {
        key: [renamed.get(plain_name(each), each) for each in getattr(options, key)]
        for key in ("keep_16bit", "keep_float")
    }
    options = options.model_copy(update=kept)
    if precision in INTEGER and not scales and _needs_preparing(source, model, precision):
        model = _prepared(job, source, model)

    inputs: dict[str, Input] = {"model.tflite": model.file}
    if scales:
        inputs["scales.json"] = scales.outputs["scales.json"]
    if precision in INTEGER and (not scales or (scales.data["unscaled"] and job.variant.calibration)):
        inputs["ranges.json"] = _calibrate(job, source, model, options)
    settings = _settings(job, model, options)
    worker = Worker(f"{__name__}.worker", "quantize")
    action = Action("quantize", ENVIRONMENT, worker, inputs, ("result.tflite",), settings)
    result = litert.model_from(job.run(action), model)
    if precision in ("fp32", "fp16"):
        return result

    def rank_layers(job: Job, prepared: Product) -> Sequence[Mapping[str, Any]]:
        ranker = Worker(f"{__name__}.ranking", "rank")
        given, asked = {**inputs, "samples.bin": prepared}, {**settings, "input_axes": litert.axes_of(model.inputs)}
        return tuple(job.run(Action("rank-layers", ENVIRONMENT, ranker, given, (), asked, "converter")).data["layers"])

    return replace(result, rank_layers=rank_layers, quantization=Quantization(float_model=model))


def _needs_preparing(source: Model, model: Model, precision: str) -> bool:
    """A model that comes from ONNX has plain weights, and needs it only if it has certain operators."""
    wanted = _TO_PREPARE + _TO_PREPARE_FOR_16_BITS * (precision == "int16x8")
    return source.suffix == ".tflite" or not set(wanted).isdisjoint(model.operators.kinds)


def _prepared(job: Job, source: Model, model: Model) -> Model:
    settings = {"bits": 16 if job.variant.precision == "int16x8" else 8, "input_axes": litert.axes_of(model.inputs)}
    inputs = {"model.tflite": model.file, "samples.bin": calibration.prepared(job, source)}
    worker = Worker(f"{__name__}.preparing", "prepare")
    action = Action("prepare", litert.ENVIRONMENT, worker, inputs, ("result.tflite",), settings)
    return litert.model_from(job.run(action), model)


def _settings(job: Job, model: Model, options: QuantizerOptions) -> dict[str, object]:
    """Gives only the options that this precision reads, so that the others do not change its key."""
    precision, runtime = job.variant.precision, job.variant.runtime
    settings: dict[str, object] = {"precision": precision}
    if precision not in ("fp32", "fp16"):
        settings["per_channel"] = options.per_channel
        settings["per_channel_dense"] = options.per_channel and options.per_channel_dense
        wanted = options.rounding == "balanced" if options.rounding else options.per_channel
        settings["balanced"] = wanted and not model.quantization.source_scales  # Training has rounded those.
    if model.quantization.source_scales:  # Only a choice that the recipe states overrides the source's scales.
        no_dense = "per_channel_dense" in options.model_fields_set and not options.per_channel_dense
        settings["one_scale"] = ["FULLY_CONNECTED"] * no_dense if options.per_channel else list(WEIGHTED)
    if precision in INTEGER:
        settings["input_type"] = options.input_type or edge_types(precision)[0]
        settings["output_type"] = options.output_type or edge_types(precision)[0]
    if options.keep_float and precision != "fp32":
        settings["keep_float"] = sorted(set(options.keep_float))
    if options.keep_16bit and precision in ("int8", "uint8"):
        settings["keep_16bit"] = sorted(set(options.keep_16bit))
    if runtime and options.suit_runtime and precision in _KERNELS:
        bits, kernel = _KERNELS[precision]
        if lacking := [op for op in model.operators.kinds if kernels.only_in_float(op, kernel, runtime)]:
            settings["float_ops"] = {bits: lacking}
            job.warn(f"TFLite {runtime} has no {precision} {', '.join(lacking)}, so that is left in float")
        if "keep_16bit" in settings:
            wide = [op for op in model.operators.kinds if kernels.only_in_float(op, "int16", runtime)]
            settings["float_ops"] = {bits: lacking, "16": wide}
    return settings


def _calibrate(job: Job, source: Model, model: Model, options: QuantizerOptions) -> Product:
    settings = {"input_axes": litert.axes_of(model.inputs), **calibration.method(job, options)}
    worker = Worker(f"{__name__}.in_litert", "calibrate")
    inputs = {"model.tflite": model.file, "samples.bin": calibration.prepared(job, source)}
    action = Action("calibrate", litert.ENVIRONMENT, worker, inputs, ("ranges.json",), settings)
    return job.run(action).outputs["ranges.json"]


def _passed_through(job: Job, model: Model, types: Mapping[str, str | None]) -> Model:
    """A source at the right precision keeps its bytes, unless other edge types are asked for."""
    sides = zip(types.values(), (model.inputs, model.outputs), strict=True)
    as_asked = all(dtype in (None, tensor["dtype"]) for dtype, tensors in sides for tensor in tensors)
    if as_asked or job.variant.precision not in INTEGER:
        return model
    worker = Worker(f"{__name__}.in_litert", "cast")
    action = Action("cast", litert.ENVIRONMENT, worker, {"model.tflite": model.file}, ("result.tflite",), types)
    return litert.model_from(job.run(action), model)


DRIVER = Driver(QuantizerOptions, (ENVIRONMENT, litert.ENVIRONMENT, samples.ENVIRONMENT), {"quantize": quantize}, check)
