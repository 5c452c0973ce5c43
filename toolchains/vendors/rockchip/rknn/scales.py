"""Decides who quantizes an int8 model: the toolkit, or we, who then hand it a QDQ model.

To measure a model, the toolkit must build it twice. So the escalation measures ONNX Runtime's quantization instead.
"""

from dataclasses import replace
from functools import partial

from toolchains.driver import Job, Model
from toolchains.options import Options
from toolchains.steps import calibration, onnx, qdq
from toolchains.steps.escalation import Attempt, Settings, Step

_WORTH_EQUALIZING = 0.15
"""It adds layers, so it must spare this share of the variance. The zoo's models that lose nothing without it lie at
0.07 or less, and the others at 0.3 or more."""
_OLDEST_OPSET = 13
"""That is the first with a scale for each channel."""


class _OurOptions(calibration.CalibrationOptions):
    per_channel: bool = True
    keep_float: list[str] = []


def chosen(job: Job, source: Model, model: Model, stated: Options) -> Model:
    """Gives a float model for the toolkit to calibrate, or a quantized one."""
    given = stated.model_dump(include=set(_OurOptions.model_fields), exclude_unset=True)
    by_divergence = given.get("calibration_method") == "histogram"  # Only the toolkit has that method.
    if by_divergence and given.get("keep_float"):
        job.warn('with keep_float, the ranges are those of calibration_method = "mmse", and not "histogram"')
    options = _OurOptions(**given | {"calibration_method": "mmse"} if by_divergence else given)
    # The toolkit quantizes some models on which ONNX Runtime fails.
    quantizer = qdq.Quantizer(job, source, more={"optional": not options.keep_float})
    plain = Settings(onnx.within_opsets(job, model, _OLDEST_OPSET, None), options)
    if options.keep_float and not options.escalate:
        return quantizer.build(plain)
    if not options.escalate or quantizer.attempt(plain).precision == model.precision:
        return _ranked(quantizer, plain, model)
    steps = [onnx.equalizing(job, source, _WORTH_EQUALIZING)]
    if not by_divergence:
        # The toolkit fuses more of a float model, so it is left to calibrate any that comes out fairly well.
        steps += [Step("match", _matched, more_bits=True), *quantizer.widening(plain, "keep_float")]
    best = quantizer.climb(plain, steps)
    if best.settings.matched or best.settings.options.keep_float:
        return best.model
    floats = model if best.settings is plain else best.settings.float_model
    return replace(_ranked(quantizer, best.settings, floats), quantization=best.model.quantization)


def _matched(best: Attempt) -> Settings | None:
    narrowed = best.with_options(calibration_method="mmse") or best.changed()
    return replace(narrowed, matched=True) if narrowed.options.per_channel else None


def _ranked(quantizer: qdq.Quantizer, settings: Settings, model: Model) -> Model:
    return replace(model, rank_layers=partial(quantizer.rank, settings))
