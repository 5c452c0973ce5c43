"""Validates by running the source and the built model on the same samples."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from pydantic import Field

from toolchains.action import Action, Worker
from toolchains.driver import Driver, Job, Model, Tensor, Variant
from toolchains.envs.pins import Environment
from toolchains.errors import Mistake
from toolchains.options import Options
from toolchains.samples.lists import sample_files
from toolchains.steps import samples

_NEEDS = ("toolchains.metrics.compare", "toolchains.metrics.lost_scores", "toolchains.samples.stream")


class CompareOptions(Options):
    top1_output: str | None = Field(
        None, description="The output that holds class scores. By default, the first that is a vector."
    )


def validate(job: Job, deliverable: Model, options: CompareOptions) -> Model:
    selection = job.variant.measuring
    if not selection:
        return _unmeasured(job, deliverable, "there are no samples; set files in [validate]")
    if deliverable.placement.loads is False:
        return deliverable
    source = job.read(job.after("export"))
    built = deliverable if deliverable.infer else job.read(job.after("quantize"))
    run_source = source.reference or source.infer
    if not deliverable.inputs:  # a wrapped converter does not describe its result
        deliverable = replace(deliverable, precision=built.precision, inputs=built.inputs, outputs=built.outputs)
    if not run_source or not built.infer:
        return _unmeasured(job, deliverable, f"this host cannot run the {'model' if run_source else 'source'}")
    if not _corresponds(source, built):
        return _unmeasured(job, deliverable, "the converter changed the inputs or outputs, and did not say how")

    classes = _classes(source, options)
    prepared = samples.prepare(job, source, selection).outputs
    action = Action(
        "compare",
        samples.ENVIRONMENT,
        Worker(f"{__name__}.worker", "measure", _NEEDS),
        inputs={
            "expected.bin": run_source(job, "run-source", prepared["samples.bin"]),
            "actual.bin": built.infer(job, "run-model", prepared["samples.bin"]),
            "labels.json": prepared["labels.json"],
        },
        options={"names": [tensor["name"] for tensor in source.outputs], "top1_output": classes},
    )
    metrics = {**job.run(action).data, "samples_from": selection.label}
    del metrics["warnings"]
    if selection.label == "calibration":
        job.warn("measured on the calibration samples, which flatters the result; set files in [validate]")
    measured_on = built.measured_on or ("deliverable" if built.file == deliverable.file else "quantized")
    return replace(deliverable, metrics={**metrics, **deliverable.metrics}, measured_on=measured_on)


def _unmeasured(job: Job, deliverable: Model, why: str) -> Model:
    job.warn(f"accuracy not measured: {why}")
    return deliverable


def _sizes(tensor: Tensor) -> list[int]:
    """The axes longer than 1, in the source's order."""
    order = tensor["axes"] or range(len(tensor["shape"]))
    return [size for _, size in sorted(zip(order, tensor["shape"], strict=True)) if size != 1]


def _corresponds(source: Model, built: Model) -> bool:
    if list(map(_sizes, source.inputs)) != list(map(_sizes, built.inputs)):
        return False
    # Where the same values stand in another order, only a record of the move can undo it.
    return len(source.outputs) == len(built.outputs) and not any(
        before != after and sorted(before) == sorted(after)
        for before, after in zip(map(_sizes, source.outputs), map(_sizes, built.outputs), strict=True)
    )


def _classes(source: Model, options: CompareOptions) -> str | None:
    vectors = [tensor["name"] for tensor in source.outputs if len(_sizes(tensor)) == 1]
    if options.top1_output is None:
        # Several vectors beside a matrix are a detector's scores and classes, not class scores.
        return vectors[0] if vectors and (len(vectors) == 1 or len(vectors) == len(source.outputs)) else None
    if options.top1_output not in vectors:
        fix = f"use {' or '.join(vectors)}" if vectors else "remove top1_output"
        raise Mistake(f'top1_output "{options.top1_output}" is not an output of class scores.\nFix: {fix}')
    return options.top1_output


def needs(variant: Variant, options: CompareOptions) -> Iterator[Environment]:
    for selection in filter(None, (variant.calibration, variant.validation)):
        yield samples.ENVIRONMENT
        with suppress(Mistake):  # the files need not be there yet
            yield samples.environment_for(sample_files(variant.root, selection))


DRIVER = Driver(
    CompareOptions,
    (samples.ENVIRONMENT, samples.VIDEO),
    {"validate": validate},
    needs=needs,
)
