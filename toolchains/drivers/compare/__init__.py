"""Validates by running the source and the built model on the same samples."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from toolchains.action import Action, File, Input, Worker
from toolchains.driver import Driver, Job, Measurement, Model, Variant
from toolchains.envs.pins import Environment
from toolchains.errors import Mistake
from toolchains.metrics.table import TASKS, leading
from toolchains.options import AnyCase, Function, Options, Paths, ProjectPath, Requirements
from toolchains.samples import holdout
from toolchains.samples.datasets import sample_files
from toolchains.steps import code, fitting, litert, samples
from toolchains.steps.calibration import CALIBRATED

Task: Any = Literal[(*TASKS, "custom", "generic")]
Decoder = Literal["yolo", "yolov5", "ssd", "postprocessed", "end-to-end"]


class CompareOptions(Options):
    task: Annotated[Task, AnyCase] | None = Field(
        None, description="What the outputs mean. By default the model's own, or guessed."
    )
    output: str | None = Field(None, description="The output that the task reads, if several would suit.")
    decoder: Annotated[Decoder, AnyCase] | None = Field(None, description="How a detector lays out its outputs.")
    keypoints: int | None = Field(None, gt=0, description="The keypoints of each object, in a YOLO pose head.")
    anchors: ProjectPath | None = Field(None, description="An .npy file of an SSD's anchors, if it gives offsets.")
    layer_errors: bool = Field(True, description="Measure the error after each layer, for the report.")
    reference_kernels: bool = Field(False, description="Run a TFLite model in LiteRT's slow reference kernels.")
    function: Function | None = Field(None, description='Your own metric, as "FILE.py:NAME".')
    inputs: Paths | None = Field(None, description="The other files that your functions read or import.")
    requirements: Requirements = Field([], description="The packages that they need besides NumPy and Pillow.")

    @property
    def stated_task(self) -> str | None:
        implied = {"pose": self.keypoints, "detection": self.decoder or self.anchors}
        return self.task or next((task for task, option in implied.items() if option), None)


def check(stage: str, variant: Variant, options: CompareOptions) -> Iterator[tuple[str, str]]:
    if options.function:
        for fault in code.faults(variant.root, options.function, options.inputs or (), "function"):
            yield "function", fault
    elif options.task == "custom":
        yield "task", 'task = "custom" needs a function.\nFix: add function = "tools/metric.py:score"'
    elif not (variant.validation and variant.validation.reader):
        for key in (each for each in ("inputs", "requirements") if getattr(options, each)):
            yield key, f"{key} in [validate] is for a function.\nFix: name one with python or function, or use files"
    if options.anchors and not (variant.root / options.anchors).is_file():
        yield "anchors", f'anchors: "{options.anchors}" is not a file.\nFix: write the path from the project\'s folder'
    suits = {"keypoints": ("pose", "detection"), **dict.fromkeys(("decoder", "anchors"), ("detection", "pose"))}
    for key, tasks in suits.items():
        if getattr(options, key) and options.stated_task not in tasks:
            yield key, f"{key} is for the task {tasks[0]}, not {options.stated_task}.\nFix: remove one of the two"


_EXAMPLES = "examples.json"
_SURVEYED = ("count", "distinct", "ranges", "pixels", "brightest_deep")


def validate(job: Job, deliverable: Model, options: CompareOptions) -> Model:
    selection, quantized = job.variant.measuring, job.after("quantize")
    task = options.stated_task or job.after("export").original.task
    deliverable = replace(deliverable, measurement=Measurement(task=task))
    if not selection:
        built = deliverable if deliverable.infer else quantized
        return _unmeasured(job, deliverable, built, "there are no samples; set files in [validate]")
    source = job.read(job.after("export"))
    built = deliverable if deliverable.infer else job.read(quantized)
    if options.reference_kernels:
        if built.infer and not built.infer_by_reference:
            raise Mistake("reference_kernels is for TFLite models.\nFix: move it to [target.NAME.validate]")
        built = replace(built, infer=built.infer and built.infer_by_reference, infer_quickly=None)
        deliverable = replace(deliverable, runs_in="LiteRT's reference kernels")
    run_source = source.original.infer or source.infer
    if not deliverable.inputs:  # A wrapped converter does not describe its result.
        deliverable = replace(deliverable, precision=built.precision, inputs=built.inputs, outputs=built.outputs)
    if not run_source or not built.infer:
        return _unmeasured(job, deliverable, built, f"this host cannot run the {'model' if run_source else 'source'}")
    fit = quantized.quantization.fitted
    if not fit and not samples.correspond(source, built):
        return _unmeasured(job, deliverable, built, "the converter changed the inputs or outputs, and did not say how")

    # A quantized TFLite file is never calibrated, so all the samples are new to it.
    came_quantized = source.suffix == ".tflite" and source.precision in CALIBRATED
    calibrated = job.variant.precision in CALIBRATED and not came_quantized
    selection = selection if calibrated else replace(selection, holdout=None)
    preparing = samples.action(job, source, selection)
    prepared = samples.run(job, source, preparing)
    fed = prepared.outputs["samples.bin"]
    layers = _layer_errors(fit.unfitted if fit else quantized, fed) if options.layer_errors else None
    if layers:
        job.expect(lambda: layers)
    expected = run_source(job, "run-source", fed)
    given_to_model = fitting.fed(job, fit, preparing) if fit else fed
    if built.infer_quickly and (quick := built.infer_quickly(job, given_to_model)):
        actual, deliverable = quick[0], replace(deliverable, runs_in=quick[1])
    else:
        actual = built.infer(job, "run-model", given_to_model)
    unread = expected
    if fit:
        expected, actual = fitting.as_read(job, fit, expected, actual)
    given: dict[str, Input] = {
        "expected.bin": expected,
        "actual.bin": actual,
        "labels.json": prepared.outputs["labels.json"],
        **_labels(job, source, preparing, prepared.data, options),
    }
    settings = {
        "samples": samples.how_prepared(preparing),
        "outputs": [each["name"] for each in (quantized if fit else source).outputs],
        "assembly": [] if fit else list(source.original.assembly),
    }
    shared = Action("compare", preparing.tool, Worker(f"{__name__}.worker", "measure"), given, options=settings)
    comparing = _comparing(job, shared, source, built, fed, options)
    if unread is not expected and not options.stated_task:
        own = {"outputs": [each["name"] for each in source.outputs], "assembly": list(source.original.assembly)}
        inputs, asked = {**comparing.inputs, "source.bin": unread}, {**comparing.options, "source": own}
        comparing = replace(comparing, inputs=inputs, options=asked)
    compared = job.run(comparing)
    found = compared.data
    held_out = prepared.data["parted"] or samples.parted_by_file(job, selection)
    metrics = {**found["metrics"], "samples_from": "held-out" if held_out else selection.label}
    observed = {**found["observed"], "samples": {key: prepared.data[key] for key in _SURVEYED}}
    if layers:
        observed["layer_errors"] = job.run(layers).data
    if options.function:
        metrics, observed["own_metrics"] = _with_own(job, shared, options.function, options, metrics)
    if calibrated and metrics["samples_from"] == "calibration":
        job.warn(holdout.NONE_HELD)
    measured_on = "deliverable" if built.file == deliverable.file and not built.quantization.simulated else "quantized"
    measurement = Measurement(measured_on, found["task"], observed, compared.outputs[_EXAMPLES])
    measured = replace(deliverable, metrics={**metrics, **deliverable.metrics}, measurement=measurement)
    return _with_file(measured, built, found["file"]) if "file" in found else measured


def _labels(
    job: Job, source: Model, preparing: Action, report: Mapping[str, Any], options: CompareOptions
) -> dict[str, Input]:
    """The files that hold labels other than class numbers, if there are any, with the samples that they are about."""
    only_vectors = all(len(sizes) == 1 for sizes in samples.sizes_of(source.outputs))
    if not options.function and (only_vectors or options.stated_task in ("classification", "embedding", "generic")):
        return {}
    return samples.other_labels(job, preparing, report)


def _comparing(
    job: Job, shared: Action, source: Model, built: Model, prepared: Input, options: CompareOptions
) -> Action:
    inputs = {**shared.inputs, "samples.bin": prepared}
    if options.anchors:
        inputs["anchors.npy"] = File(options.anchors, "anchors")
    # Where the worker can read the scales itself, a new calibration does not show up as a change of options.
    scales, fit = None, job.after("quantize").quantization.fitted
    if built.suffix == ".tflite":
        inputs["model.tflite"] = built.file
    if built.suffix != ".tflite" or fit:  # The samples are the source's, so they are held against the unfitted input.
        keys, sides = ("dtype", "scale", "zero_point"), ((fit.unfitted if fit else built).inputs, built.outputs)
        scales = [[{key: tensor.get(key) for key in keys} for tensor in side] for side in sides]
    settings = {
        **shared.options,
        "scales": scales,
        **options.model_dump(include={"decoder", "keypoints"}),
        "quantized": built.precision in CALIBRATED,
        "task": options.stated_task,
        "paired": sorted({name for task in TASKS for name in leading(task)}),
        "own_task": source.original.task,
        "output": options.output,
        "pixels": {key: job.variant.preprocess[key] for key in ("mean", "std", "color")},
    }
    return replace(shared, inputs=inputs, options=settings, outputs=(_EXAMPLES,), private=(_EXAMPLES,))


def _layer_errors(after: Model, prepared: Input) -> Action | None:
    """Measures the model that went into the compiler, so that targets which share that model share this action too."""
    if not (before := after.quantization.float_model):
        return None
    inputs = {"float.tflite": before.file, "model.tflite": after.file, "samples.bin": prepared}
    worker, axes = Worker(f"{__name__}.layers", "measure"), {"input_axes": litert.axes_of(before.inputs)}
    return Action("layers", litert.ENVIRONMENT, worker, inputs, options=axes)


def _with_own(
    job: Job, shared: Action, function: str, options: CompareOptions, metrics: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Adds the metrics of the user's function, and also gives their names."""
    assert isinstance(shared.tool, Environment)
    action = replace(
        shared,
        name="function",
        tool=replace(shared.tool, extra=tuple(options.requirements)),
        worker=replace(shared.worker, function="measure_own"),
        inputs={**shared.inputs, "project": code.files(job, function, options.inputs or (), "function")},
        options={**shared.options, "name": function},
        may_quote_samples=True,
    )
    found = job.run(action).data
    if taken := next((each for each in found["names"] if each in metrics), None):
        raise Mistake(f'{function}: modelmake has a metric "{taken}" of its own.\nFix: give yours another name')
    intervals = {**metrics["intervals"], **found["metrics"]["intervals"]}
    return {**metrics, **found["metrics"], "intervals": intervals}, found["names"]


def _unmeasured(job: Job, deliverable: Model, built: Model, why: str) -> Model:
    job.warn(f"accuracy not measured: {why}")
    if built.opaque or built.suffix != ".tflite":
        return deliverable
    worker = Worker(f"{__name__}.worker", "examine")
    examined = job.run(Action("examine", samples.ENVIRONMENT, worker, {"model.tflite": built.file}))
    return _with_file(deliverable, built, examined.data)


def _with_file(deliverable: Model, built: Model, found: Mapping[str, Any]) -> Model:
    """A compiler plans memory anew, so the arena of the model that went into it says nothing."""
    arena = {"arena_bytes": found["arena_bytes"]} if built.file == deliverable.file else {}
    observed = {**deliverable.measurement.observed, "largest_scales": found["largest_scales"]}
    measurement = replace(deliverable.measurement, observed=observed)
    return replace(deliverable, metrics={**arena, **deliverable.metrics}, measurement=measurement)


def needs(variant: Variant, options: CompareOptions) -> Iterator[Environment]:
    for selection in filter(None, (variant.calibration, variant.validation)):
        yield samples.ENVIRONMENT
        with suppress(Mistake):  # The files need not be there yet.
            yield (environment := samples.environment_for(sample_files(variant.root, selection)))
            if options.function and selection is variant.measuring:
                yield replace(environment, extra=tuple(options.requirements))


DRIVER = Driver(
    CompareOptions,
    (samples.ENVIRONMENT, samples.VIDEO),
    {"validate": validate},
    check,
    needs=needs,
    beside_compiler=lambda job, quantized, options: validate(job, replace(quantized, infer=None), options),
)
