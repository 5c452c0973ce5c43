"""The stronger steps for an integer TFLite model, in the order in which they are tried."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from toolchains.driver import Job, Model, Variant
from toolchains.drivers.quantizer.actions import in_litert, quantized
from toolchains.drivers.quantizer.options import QuantizerOptions
from toolchains.formats.tflite import kernels
from toolchains.steps import calibration, escalation, litert
from toolchains.steps.escalation import Attempt, Settings, Step, wide_layers, wide_operators

_CASTS_TO_16_BITS = "2.22"
"""That is LiteRT 2.3. No earlier interpreter has a QUANTIZE from 8 bits to 16."""


def escalated(job: Job, source: Model, plain: Settings) -> Model:
    steps = [Step("dense", _dense), Step("steady", partial(_steadied, job, source))]
    if job.variant.precision != "int16x8":
        may_widen, on_an_npu = _may_widen(job.variant, plain.options), "fp32" not in job.variant.precisions
        steps = [
            escalation.SATURATE,
            *[Step("decode", _decoded)] * (may_widen and on_an_npu),
            Step("equalize", partial(_equalized, job, source)),
            Step("dense", _dense),
            escalation.RANGES,
            escalation.MATCH,
        ]
        if may_widen:
            steps += [
                Step("widen", partial(_widened, job, source, plain, most), more_bits=True)
                for most in wide_layers.COUNTS
            ]
    assess = partial(_assessed, job, source, plain.float_model)
    best = escalation.climb(job, plain, steps, partial(quantized, job, source), assess)
    model = best.model
    if best.settings.options.keep_16bit != plain.options.keep_16bit:  # A compiler states its own need instead.
        model = replace(model, needs_runtime="LiteRT 2.3 or later, for its 16-bit layers")
    if best.settings.options.per_channel_dense == plain.options.per_channel_dense:
        return model
    result = in_litert(job, "dense", "dense.as_convolutions", {"model.tflite": model.file}, ("result.tflite",))
    kept = {key: getattr(model, key) for key in ("rank_layers", "quantization", "needs_runtime")}
    return replace(litert.model_from(result, model), **kept)


def _may_widen(variant: Variant, options: QuantizerOptions) -> bool:
    too_old = variant.runtime and options.suit_runtime and kernels.older(variant.runtime, _CASTS_TO_16_BITS)
    return bool(wide_operators.of(variant)) and not too_old and "keep_16bit" not in options.model_fields_set


def _assessed(job: Job, source: Model, float_model: Model, model: Model) -> Mapping[str, Any]:
    given = {
        "float.tflite": float_model.file,
        "model.tflite": model.file,
        "samples.bin": calibration.prepared(job, source),
    }
    axes = {"input_axes": litert.axes_of(model.inputs), "output_axes": litert.axes_of(model.outputs)}
    return in_litert(job, "assess", "assessing.assess", given, (), **axes, **escalation.reading(job, source)).data


def _decoded(best: Attempt) -> Settings | None:
    """Each step from a distance to a box would round by about a pixel. Those tensors are small, so bits cost little."""
    finds_places = best.found["task"] in ("detection", "pose")
    return best.changed(wide_decoding=True) if finds_places and "SUB" in best.model.operators.kinds else None


def _equalized(job: Job, source: Model, best: Attempt) -> Settings | None:
    options = best.settings.options
    if not options.per_channel:  # The factors would go into weights that share one scale.
        return None
    model, made = best.settings.float_model, ("result.tflite", "floors.json")
    given = {"model.tflite": model.file, "samples.bin": calibration.prepared(job, source)}
    asked = {"input_axes": litert.axes_of(model.inputs), "kept": sorted({*options.keep_16bit, *options.keep_float})}
    result = in_litert(job, "equalize", "equalizing.equalize", given, made, **asked)
    if not result.data["rewrites"]:
        return None
    return best.changed(float_model=litert.model_from(result, model), floors=result.outputs["floors.json"])


def _dense(best: Attempt) -> Settings | None:
    has_dense = {"FULLY_CONNECTED", "BATCH_MATMUL"}.intersection(best.settings.float_model.operators.kinds)
    options = best.settings.options
    # A product with a constant becomes a dense layer, which that entry would no longer keep wide.
    allowed = options.per_channel and "BATCH_MATMUL" not in map(str.upper, (*options.keep_16bit, *options.keep_float))
    return best.with_options(per_channel_dense=True) if has_dense and allowed else None


def _steadied(job: Job, source: Model, best: Attempt) -> Settings | None:
    if "RSQRT" not in (model := best.settings.float_model).operators.kinds:
        return None
    given = {"model.tflite": model.file, "samples.bin": calibration.prepared(job, source)}
    result = in_litert(
        job, "steady", "preparing.steady", given, ("result.tflite",), input_axes=litert.axes_of(model.inputs)
    )
    return best.changed(float_model=litert.model_from(result, model)) if result.data["rewrites"] else None


def _widened(job: Job, source: Model, plain: Settings, most: int | None, best: Attempt) -> Settings | None:
    """Gives the `most` worst layers 16 bits. With None, it gives them to as many as need them."""
    if most is None:
        # Narrow ranges and matching only mend the noise of 8 bits. What the other two gain shows once that has gone.
        best = replace(best, settings=best.changed(options=plain.options, matched=False))
        for step in (_dense, partial(_steadied, job, source)):
            best = replace(best, settings=step(best) or best.settings)
    narrow = best.changed(options=best.settings.options.model_copy(update={"keep_16bit": []}))
    rank = quantized(job, source, replace(narrow, matched=False)).rank_layers
    assert rank
    ranked, wide_now = rank(job, calibration.prepared(job, source)), best.settings.options.keep_16bit
    names = wide_layers.choose(ranked, most, wide_operators.of(job.variant), wide_now)
    return replace(narrow, options=narrow.options.model_copy(update={"keep_16bit": names})) if names else None
