"""Quantizes an ONNX model with ONNX Runtime, in the form that Qualcomm's HTP takes."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from toolchains.driver import Driver, Job, Model, Variant
from toolchains.options import AnyCase
from toolchains.precisions import INTEGER, satisfies
from toolchains.steps import calibration, escalation, onnx, qdq, samples
from toolchains.steps.escalation import Settings

_OLDEST_OPSET = {"int8": 13, "uint8": 13, "int16x8": 21}
"""Opset 13 is the first with a scale for each channel, and 21 the first with 16-bit integers."""


EdgeType = Annotated[Literal["float32", "uint8", "uint16"], AnyCase]


class QdqOptions(calibration.CalibrationOptions):
    per_channel: bool = Field(True, description="A scale for each channel of a convolution's weights.")
    unroll_recurrent: onnx.UnrollRecurrent = False
    keep_16bit: calibration.Keep16Bit = []
    keep_float: calibration.KeepFloat = []
    input_type: EdgeType | None = Field(None, description="The inputs' type, if not the precision's own.")
    output_type: EdgeType | None = Field(None, description="The outputs' type, if not the precision's own.")


def check(stage: str, variant: Variant, options: QdqOptions) -> Iterator[tuple[str, str]]:
    if variant.precision not in (*INTEGER, "fp16"):
        yield "precision", f'the driver "onnx-qdq" cannot make {variant.precision}.\nFix: use int8 or int16x8'
        return
    own = {"int16x8": ("uint16",), "fp16": ()}.get(variant.precision, ("uint8",))
    yield from calibration.check_edge_types(variant, options, (*own, "float32"))
    yield from calibration.check_samples(variant)


def quantize(job: Job, source: Model, options: QdqOptions) -> Model:
    source, precision = job.read(source, ".onnx"), job.variant.precision
    if source.precision not in ("fp32", "fp16") and not satisfies(source.precision, precision):
        raise calibration.already_quantized(source, precision)
    if precision == "fp16":  # the HTP rounds a float model's weights itself
        return onnx.unrolled(job, source, options.unroll_recurrent)
    edges = {key: getattr(options, key) != "float32" for key in ("input_type", "output_type")}
    if satisfies(source.precision, precision):
        if options.keep_16bit or options.keep_float:
            job.warn(f"keep_16bit and keep_float have no effect: the source is already {source.precision}")
        return qdq.with_edges(job, source, **edges)
    model = onnx.within_opsets(job, onnx.for_quantizing(job, source), _OLDEST_OPSET[precision], None)
    wide = precision == "int16x8"
    options = options.model_copy(update={"keep_16bit": []}) if wide else options
    plain = Settings(onnx.unrolled(job, model, options.unroll_recurrent), options)
    quantizer = qdq.Quantizer(job, source, f"{__name__}.worker", {**edges, "bits": 16 if wide else 8})
    if wide or not options.escalate:
        return quantizer.build(plain)
    steps = [escalation.SATURATE, onnx.equalizing(job, source), escalation.RANGES, escalation.MATCH]
    steps += quantizer.widening(plain, "keep_16bit") if "int16x8" in job.variant.precisions else []
    return quantizer.climb(plain, steps).model


DRIVER = Driver(QdqOptions, (onnx.ENVIRONMENT, samples.ENVIRONMENT), {"quantize": quantize}, check, takes=(".onnx",))
