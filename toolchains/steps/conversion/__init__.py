"""Checks a conversion between ONNX and TFLite, in either direction."""

from toolchains.action import Action, Input, Worker
from toolchains.driver import Job, Model
from toolchains.envs.pins import Environment
from toolchains.formats import formats
from toolchains.samples.select import Selection
from toolchains.steps import calibration, litert, samples


def check(job: Job, environment: Environment, source: Model, reference: Input, converted: Model) -> None:
    """Compares the converted model with `reference`, which is a file of the source's format, on calibration samples.

    A float precision tries noise first, since its samples may be files that only the user's own validator can read.
    """

    def agrees(selection: Selection | None, final: bool) -> bool:
        inputs = {f"model{source.suffix}": reference, f"model{converted.suffix}": converted.file}
        inputs |= {"samples.bin": samples.prepare(job, source, selection).outputs["samples.bin"]} if selection else {}
        axes = {"input_axes": litert.axes_of(converted.inputs), "output_axes": litert.axes_of(converted.outputs)}
        settings = axes | {"final": final, "into": converted.suffix, "title": formats()[converted.suffix].title}
        action = Action("check", environment, Worker(f"{__name__}.worker", "check"), inputs, (), settings)
        return bool(job.run(action).data["agrees"])

    variant = job.variant
    if variant.calibration and variant.precision in calibration.CALIBRATED:
        agrees(variant.calibration, True)
    elif not agrees(None, not variant.measuring) and variant.measuring:
        agrees(variant.measuring, True)
