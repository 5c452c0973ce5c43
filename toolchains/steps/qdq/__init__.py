"""Quantizes a float ONNX model with ONNX Runtime, for a vendor's tool that takes the scales in a QDQ model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from toolchains.action import Action, Input, Product, Worker
from toolchains.driver import Job, Model
from toolchains.errors import Mistake
from toolchains.precisions import satisfies
from toolchains.steps import calibration, escalation, onnx
from toolchains.steps.escalation import Attempt, Settings, Step, wide_layers

_KEPT = ("keep_16bit", "keep_float")


@dataclass(frozen=True)
class Quantizer:
    """The options in its `Settings` need `calibration_method`, `percentile` and `per_channel`.

    They may have `keep_16bit` and `keep_float`.
    """

    job: Job
    source: Model
    module: str = f"{__name__}.worker"
    """A vendor whose tool needs another form names a module with its own `calibrate` and `quantize`."""
    more: Mapping[str, object] = field(default_factory=dict)
    """Further options for `quantize`."""

    def build(self, chosen: Settings) -> Model:
        return self._at_precision(self.attempt(chosen))

    def _at_precision(self, model: Model) -> Model:
        if not satisfies(model.precision, asked := self.job.variant.precision):
            raise Mistake(
                f"so many layers are kept wider that the model would be {model.precision}, and not {asked}.\n"
                "Fix: keep fewer in [converter], or choose another precision"
            )
        return model

    def attempt(self, chosen: Settings) -> Model:
        """Unlike `build`, this may give a model of another precision."""
        given: dict[str, Input] = dict(self._calibrated(self.job, chosen))
        asked = {**self.more, "per_channel": chosen.options.per_channel, **_kept(chosen)}
        if chosen.matched:
            given["samples.bin"], asked["matched"] = calibration.prepared(self.job, self.source), True
        action = Action("quantize", onnx.ENVIRONMENT, Worker(self.module, "quantize"), given, ("result.onnx",), asked)
        return replace(
            onnx.model_from(self.job.run(action), chosen.float_model), rank_layers=partial(self.rank, chosen)
        )

    def rank(self, chosen: Settings, job: Job, samples: Product) -> Sequence[Mapping[str, Any]]:
        """Given its first argument, this is a model's `rank_layers`."""
        given = {**self._calibrated(job, chosen), "samples.bin": samples}
        asked = {"bits": self.more.get("bits", 8), "per_channel": chosen.options.per_channel, **_kept(chosen)}
        asked["output_spans"] = chosen.spans or [None] * len(self.source.outputs)
        action = Action("rank-layers", onnx.ENVIRONMENT, Worker(f"{__name__}.ranking", "rank"), given, (), asked)
        return tuple(job.run(action).data["layers"])

    def climb(self, plain: Settings, steps: Iterable[Step]) -> Attempt:
        self.build(plain)
        assess = partial(onnx.assessed, self.job, self.source, plain.float_model)
        return escalation.climb(self.job, plain, steps, self.attempt, assess)

    def widening(self, plain: Settings, key: str) -> list[Step]:
        """The steps that name ever more of the worst layers in that key, unless the recipe has set it."""

        def widened(most: int | None, best: Attempt) -> Settings | None:
            narrow = best.changed(options=best.settings.options.model_copy(update={key: []}))
            ranked = self.rank(narrow, self.job, calibration.prepared(self.job, self.source))
            able, wide_now = {each["op"] for each in ranked}, getattr(best.settings.options, key)
            names = wide_layers.choose(ranked, most, able, wide_now)
            return replace(narrow, options=narrow.options.model_copy(update={key: names})) if names else None

        counts = () if key in plain.options.model_fields_set else wide_layers.COUNTS
        return [Step("widen", partial(widened, most), more_bits=True) for most in counts]

    def _calibrated(self, job: Job, chosen: Settings) -> Mapping[str, Product]:
        given = {"model.onnx": chosen.float_model.file, "samples.bin": calibration.prepared(job, self.source)}
        if plainer := chosen.with_whole_ranges():
            given["seen.json"] = self._calibrated(job, plainer)["ranges.json"]
        worker, made = Worker(self.module, "calibrate"), ("model.prepared.onnx", "ranges.json")
        return job.run(Action("calibrate", onnx.ENVIRONMENT, worker, given, made, chosen.calibration(job))).outputs


def _kept(chosen: Settings) -> dict[str, list[str]]:
    return {key: sorted(set(names)) for key in _KEPT if (names := getattr(chosen.options, key, None))}


def with_edges(job: Job, model: Model, input_type: bool, output_type: bool) -> Model:
    """Keeps a quantized model's scales. Each argument tells whether that side is to be integers, or real values."""
    worker, settings = Worker(f"{__name__}.worker", "keep"), {"input_type": input_type, "output_type": output_type}
    action = Action("quantize", onnx.ENVIRONMENT, worker, {"model.onnx": model.file}, ("result.onnx",), settings)
    return onnx.model_from(job.run(action), model)
