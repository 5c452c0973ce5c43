"""Builds an ONNX model for ESP-DL, with esp-ppq.

esp-ppq quantizes and writes the file in one run, so the quantize stage does both.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from toolchains.action import Action, Input, Result, Worker
from toolchains.driver import Driver, Job, Model, Operators, Placement, Variant
from toolchains.envs.pins import Environment
from toolchains.errors import Mistake
from toolchains.options import AnyCase, Options
from toolchains.steps import calibration, escalation, onnx, samples
from toolchains.steps.escalation import Settings, Step
from toolchains.steps.inference import inference

ENVIRONMENT = Environment("esp-ppq", Path(__file__).with_name("pins.txt"), megabytes=1200)
_OPSETS = (13, 20)
_PRECISIONS = ("int8", "int16")
_RUNTIME = "ESP-DL 3.3.12 or later, on an {}"


class PpqOptions(Options):
    chip: Literal["esp32s3", "esp32p4"] | None = Field(None, description="The chip. The target sets it.")
    escalate: calibration.Escalate = True
    calibration_method: Annotated[Literal["minmax", "percentile", "histogram"], AnyCase] = Field(
        "minmax", description="Cover every value, leave out the rarest, or choose each range by KL divergence."
    )
    percentile: float = Field(99.99, gt=50, le=100, description="The share of values to keep at each end.")
    equalize_weights: bool = Field(False, description="Even out the weights of layers that follow each other.")
    table_step: Literal[1, 2, 4, 8, 16, 32] = Field(
        1, description="At int16, an activation's table has every nth value. With 1 it takes 128 KiB."
    )
    keep_16bit: calibration.Keep16Bit = []


def check(stage: str, variant: Variant, options: PpqOptions) -> Iterator[tuple[str, str]]:
    if not options.chip:
        yield "driver", 'the driver "esp-ppq" needs a chip.\nFix: use the target esp32-s3 or esp32-p4'
    if stage == "compile":
        for key in sorted(options.model_fields_set - {"chip", "timeout"}):
            yield key, f"esp-ppq quantizes and compiles in one run.\nFix: move {key} to [converter]"
        return
    if variant.precision not in _PRECISIONS:
        yield "precision", f'the driver "esp-ppq" cannot make {variant.precision}.\nFix: use int8 or int16'
    yield from calibration.check_samples(variant)


def _float_model(job: Job, source: Model) -> Model:
    if source.precision not in ("fp32", "fp16"):
        raise Mistake(
            f"the source is already quantized as {source.precision}, and ESP-DL cannot keep its scales: it takes only "
            "powers of two, with no zero point.\nFix: start from the float model"
        )
    for each in (*source.inputs, *source.outputs):
        if "float" not in each["dtype"]:
            raise Mistake(
                f'"{each["name"]}" is {each["dtype"]}, and esp-ppq takes only real values at the edges of a model.\n'
                "Fix: cut off the layers that use it, with inputs or outputs in [export]"
            )
    return onnx.unrolled(job, onnx.within_opsets(job, onnx.for_quantizing(job, source), *_OPSETS), every_kind=True)


def quantize(job: Job, source: Model, options: PpqOptions) -> Model:
    source, precision = job.read(source, ".onnx"), job.variant.precision
    plain = Settings(_float_model(job, source), options)
    sides = {"inputs": plain.float_model.inputs, "outputs": plain.float_model.outputs}
    edges = {side: [{key: each[key] for key in ("name", "shape")} for each in sides[side]] for side in sides}
    if options.keep_16bit and precision == "int16":
        job.warn("keep_16bit has no effect at int16")
    results: dict[Input, Result] = {}

    def build(chosen: Settings) -> Model:
        """Gives the ONNX model that stands for the file."""
        files = {"model.onnx": chosen.float_model.file, "samples.bin": calibration.prepared(job, source)}
        asked = chosen.options.model_dump(exclude={"timeout", "escalate"}) | {"precision": precision, "edges": edges}
        asked |= calibration.method(job, chosen.options)
        worker, made = Worker(f"{__name__}.worker", "build"), ("result.espdl", "result.onnx")
        result = job.run(Action("quantize", ENVIRONMENT, worker, files, made, asked, constants={"TQDM_DISABLE": "1"}))
        results[result.outputs["result.onnx"]], placement = result, Placement.from_json(result.data["placement"])
        rewrites, operators = (*chosen.float_model.rewrites, *result.data["rewrites"]), Operators(placement.cpu_ops)
        model = replace(chosen.float_model, file=result.outputs["result.onnx"], operators=operators, rewrites=rewrites)
        run = Worker(f"{onnx.__name__}.worker", "infer")
        infer = inference(onnx.ENVIRONMENT, run, {"model.onnx": model.file}, **onnx.scales_of(model))
        return replace(model, infer=infer, placement=placement)

    def assess(model: Model) -> Mapping[str, Any]:
        if model.placement.errors:
            return {"task": None, "metrics": {}}
        return onnx.assessed(job, source, plain.float_model, model)

    steps = (
        Step("ranges", lambda best: best.with_options(calibration_method="histogram")),
        onnx.equalizing(job, source),
        Step("equalize-weights", lambda best: best.with_options(equalize_weights=True)),
    )
    climbs = options.escalate and precision == "int8"
    best = escalation.climb(job, plain, steps, build, assess).model if climbs else build(plain)
    result = results[best.file]
    return Model(
        result.outputs["result.espdl"],
        ".espdl",
        opaque=False,
        precision=precision,
        inputs=tuple(result.data["inputs"]),
        outputs=tuple(result.data["outputs"]),
        rewrites=best.rewrites,
        infer=None if best.placement.errors else best.infer,
        quantization=replace(best.quantization, simulated=True, plain=None),
        placement=best.placement,
        needs_runtime=_RUNTIME.format(options.chip),
    )


def deliver(job: Job, model: Model, options: PpqOptions) -> Model:
    if model.needs_runtime != _RUNTIME.format(options.chip):
        raise Mistake(
            f"esp-ppq has not quantized this model for the {options.chip}.\n"
            "Fix: remove driver and chip from [converter] and [compiler]"
        )
    return replace(model, infer=None)


DRIVER = Driver(
    PpqOptions,
    (ENVIRONMENT, onnx.ENVIRONMENT, samples.ENVIRONMENT),
    {"quantize": quantize, "compile": deliver},
    check,
    takes=(".onnx",),
    writes=".espdl",
)
