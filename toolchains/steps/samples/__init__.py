"""Prepares a selection of samples for the source model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from toolchains.action import Action, Folder, Result, Worker
from toolchains.driver import Job, Model, Tensor
from toolchains.envs.pins import Environment
from toolchains.samples.classes import labels_of
from toolchains.samples.layout import image_layout
from toolchains.samples.select import SAMPLE_SUFFIXES, VIDEO_SUFFIXES, Selection, suffix_of

ENVIRONMENT = Environment("samples", Path(__file__).with_name("pins.txt"), megabytes=90)
VIDEO = Environment("video", Path(__file__).with_name("video.txt"), megabytes=220)
RANGES = ("toolchains.samples.ranges", "toolchains.samples.stream")
"""What a worker that calibrates needs."""
_NEEDS = tuple(f"toolchains.samples.{name}" for name in ("arrays", "images", "layout", "select", "stream", "video"))


def environment_for(paths: Iterable[str]) -> Environment:
    return VIDEO if any(suffix_of(path) in VIDEO_SUFFIXES for path in paths) else ENVIRONMENT


def prepare(job: Job, source: Model, selection: Selection) -> Result:
    """Makes `samples.bin` and `labels.json`, and reports `count` and `labelled`."""
    paths = job.files(selection, SAMPLE_SUFFIXES)
    shapes = (each["shape"] for each in source.outputs)
    counts = [max(shape) for shape in shapes if sum(size > 1 for size in shape) == 1]
    labels = labels_of(job.variant.root, selection, paths, counts)
    # A label is part of the name, and not an option, since options are written to the log that is shared.
    marks = [f"-{label}" for label in labels] if labels else [""] * len(paths)
    files = tuple((f"{index:08}{marks[index]}{suffix_of(path)}", path) for index, path in enumerate(paths))
    preprocess = dict(job.variant.preprocess)
    stated, usual = preprocess.pop("layout"), "nchw" if source.suffix == ".onnx" else "nhwc"
    inputs = [
        {key: tensor[key] for key in ("name", "shape", "dtype", "scale", "zero_point")}
        | {"layout": image_layout(tensor["shape"], stated, usual)}
        for tensor in (_as_in_source(each, source.fixed_inputs.get(each["name"])) for each in source.inputs)
    ]
    result = job.run(
        Action(
            "samples",
            environment_for(paths),
            Worker("toolchains.samples.prepare", "prepare", _NEEDS),
            inputs={"samples": Folder(files, selection.label)},
            outputs=("samples.bin", "labels.json"),
            options={"inputs": inputs, "limit": selection.limit, **preprocess},
            table="preprocess",
            private=("samples.bin", "labels.json"),
        )
    )
    return _moved(job, result, [source.fixed_inputs.get(tensor["name"]) for tensor in source.inputs])


def _as_in_source(tensor: Tensor, axes: Sequence[int] | None) -> Tensor:
    return (
        {**tensor, "shape": [size for _, size in sorted(zip(axes, tensor["shape"], strict=True))]} if axes else tensor
    )


def _moved(job: Job, prepared: Result, axes: Sequence[Sequence[int] | None]) -> Result:
    """Users' arrays are in the source's layout, and the exported model may take another."""
    if not any(axes):
        return prepared
    worker, names = Worker(f"{__name__}.moves", "move", ("toolchains.samples.stream",)), ("moved.bin",)
    given = {"samples.bin": prepared.outputs["samples.bin"]}
    moved = job.run(Action("move-samples", ENVIRONMENT, worker, given, names, {"axes": axes}, "export", private=names))
    return replace(prepared, outputs={**prepared.outputs, "samples.bin": moved.outputs["moved.bin"]})
