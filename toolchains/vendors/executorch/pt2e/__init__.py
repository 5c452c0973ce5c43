"""Makes a PyTorch program of the model, and quantizes it with the quantizer of an ExecuTorch backend."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from toolchains.action import Action, Input, Worker
from toolchains.driver import Driver, Job, Model, Variant
from toolchains.errors import Mistake
from toolchains.options import AnyCase
from toolchains.precisions import satisfies
from toolchains.steps import calibration, escalation, onnx, samples
from toolchains.steps.escalation import Settings
from toolchains.vendors.executorch import translation
from toolchains.vendors.executorch.backends import XNNPACK, Backend
from toolchains.vendors.executorch.environment import ENVIRONMENT

EdgeType = Annotated[Literal["float32", "int8"], AnyCase]
_WORKER = f"{__name__}.worker"
_SIDES = ("input_type", "output_type")


class Pt2eOptions(calibration.CalibrationOptions):
    backend: Backend = "xnnpack"
    per_channel: bool = Field(True, description="A scale for each channel of a layer's weights.")
    input_type: EdgeType | None = Field(None, description="By default float32 for XNNPACK, and int8 for an NPU.")
    output_type: EdgeType | None = Field(None, description="By default float32 for XNNPACK, and int8 for an NPU.")


def check(stage: str, variant: Variant, options: Pt2eOptions) -> Iterator[tuple[str, str]]:
    allowed = ("int8", "fp32") if options.backend == XNNPACK else ("int8",)
    if variant.precision not in allowed:
        fix = f"use {' or '.join(allowed)}"
        yield "precision", f'the driver "pt2e" cannot make {variant.precision} for {options.backend}.\nFix: {fix}'
    elif variant.precision == "fp32":
        yield from calibration.check_edge_types(variant, options, ("float32",))
    else:
        yield from calibration.check_samples(variant)


def _edges(options: Pt2eOptions) -> dict[str, Any]:
    usual = "float32" if options.backend == XNNPACK else "int8"
    return {key: getattr(options, key) or usual for key in _SIDES}


def quantize(job: Job, source: Model, options: Pt2eOptions) -> Model:
    source, precision = job.read(source, ".onnx"), job.variant.precision
    if source.precision in ("fp32", "fp16") and precision == "int8":
        return _as_chosen(_calibrated(job, source, options), options)
    if source.precision != "fp16" and not satisfies(source.precision, precision):
        raise calibration.already_quantized(source, precision)
    if options.backend != XNNPACK:
        raise Mistake(
            "the source is already quantized, and ExecuTorch's Ethos-U backend takes only what its own quantizer has "
            f"made.\nFix: start from the float model, or keep the scales with the target {options.backend}"
        )
    program = translation.translated(job, translation.readable(job, source)).program
    if precision == "fp32":
        return program
    if "int8" not in (edges := _edges(options)).values():
        return program
    keep = Action("keep", ENVIRONMENT, Worker(_WORKER, "keep"), {"model.pt2": program.file}, ("result.pt2",), edges)
    return _as_chosen(translation.program_from(job.run(keep), program), options)


def _as_chosen(model: Model, options: Pt2eOptions) -> Model:
    for key, tensors in zip(_SIDES, (model.inputs, model.outputs), strict=True):
        if getattr(options, key) == "int8" and (left := [each for each in tensors if each["dtype"] == "float32"]):
            raise Mistake(
                f'"{left[0]["name"]}" cannot be int8, since the layer next to it computes in float.\n'
                f"Fix: remove {key} from [converter]"
            )
    return model


def _calibrated(job: Job, source: Model, options: Pt2eOptions) -> Model:
    plain = Settings(translation.readable(job, onnx.for_quantizing(job, source)), options)
    prepared = calibration.prepared(job, source)

    def build(chosen: Settings) -> Model:
        program, folded = translation.translated(job, chosen.float_model)
        inputs: dict[str, Input] = {"model.pt2": program.file, "model.onnx": folded, "samples.bin": prepared}
        settings = _edges(options) | chosen.calibration(job)
        settings |= {"backend": options.backend, "per_channel": options.per_channel, "matched": chosen.matched}
        action = Action("quantize", ENVIRONMENT, Worker(_WORKER, "quantize"), inputs, ("result.pt2",), settings)
        return translation.program_from(job.run(action), program)

    def assess(model: Model) -> Mapping[str, Any]:
        inputs = {"float.onnx": plain.float_model.file, "model.pt2": model.file, "samples.bin": prepared}
        settings = {"scales": onnx.scales_of(model), **escalation.reading(job, source)}
        return job.run(
            Action("assess", ENVIRONMENT, Worker(f"{__name__}.assessing", "assess"), inputs, (), settings)
        ).data

    if not options.escalate:
        return build(plain)
    steps = (escalation.SATURATE, onnx.equalizing(job, source), escalation.RANGES, escalation.MATCH)
    return escalation.climb(job, plain, steps, build, assess).model


DRIVER = Driver(
    Pt2eOptions,
    (ENVIRONMENT, onnx.ENVIRONMENT, samples.ENVIRONMENT),
    {"quantize": quantize},
    check,
    takes=(".onnx",),
    writes=".pt2",
)
