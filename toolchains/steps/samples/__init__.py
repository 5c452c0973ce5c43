"""Prepares a selection of samples for the source model."""

from collections.abc import Iterable
from pathlib import Path

from toolchains.action import Action, Folder, Result, Worker
from toolchains.driver import Job, Model
from toolchains.envs.pins import Environment
from toolchains.samples.classes import labels_of
from toolchains.samples.layout import image_layout
from toolchains.samples.select import SAMPLE_SUFFIXES, VIDEO_SUFFIXES, Selection, suffix_of

ENVIRONMENT = Environment("samples", Path(__file__).with_name("pins.txt"), megabytes=90)
VIDEO = Environment("video", Path(__file__).with_name("video.txt"), megabytes=220)
RANGES = ("toolchains.samples.ranges", "toolchains.samples.stream")
"""What a worker that calibrates needs."""
_NEEDS = tuple(
    f"toolchains.samples.{name}" for name in ("arrays", "images", "layout", "select", "stream", "survey", "video")
)


def environment_for(paths: Iterable[str]) -> Environment:
    return VIDEO if any(suffix_of(path) in VIDEO_SUFFIXES for path in paths) else ENVIRONMENT


def prepare(job: Job, source: Model, selection: Selection) -> Result:
    """Makes `samples.bin` and `labels.json`, and reports `count` and `labelled`."""
    return job.run(action(job, source, selection))


def action(job: Job, source: Model, selection: Selection) -> Action:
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
        for tensor in source.inputs
    ]
    return Action(
        "samples",
        environment_for(paths),
        Worker("toolchains.samples.prepare", "prepare", _NEEDS),
        inputs={"samples": Folder(files, selection.label)},
        outputs=("samples.bin", "labels.json"),
        options={"inputs": inputs, "limit": selection.limit, **preprocess},
        table="preprocess",
        private=("samples.bin", "labels.json"),
    )
