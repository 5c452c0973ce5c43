"""Prepares a selection of samples for the source model."""

from pathlib import Path

from toolchains.action import Action, Folder, Result, Worker
from toolchains.driver import Job, Model
from toolchains.envs.pins import Environment
from toolchains.samples.layout import image_layout
from toolchains.samples.select import SAMPLE_SUFFIXES, Selection, suffix_of

ENVIRONMENT = Environment("samples", Path(__file__).with_name("pins.txt"), megabytes=90)
_NEEDS = tuple(f"toolchains.samples.{name}" for name in ("arrays", "images", "layout", "select", "stream"))


def prepare(job: Job, source: Model, selection: Selection) -> Result:
    """Makes `samples.bin` and `labels.json`, and reports `count` and `labelled`."""
    paths = job.files(selection, SAMPLE_SUFFIXES)
    files = tuple((f"{index:08}{suffix_of(path)}", path) for index, path in enumerate(paths))
    preprocess = dict(job.variant.preprocess)
    stated, usual = preprocess.pop("layout"), "nchw" if source.suffix == ".onnx" else "nhwc"
    inputs = [
        {key: tensor[key] for key in ("name", "shape", "dtype", "scale", "zero_point")}
        | {"layout": image_layout(tensor["shape"], stated, usual)}
        for tensor in source.inputs
    ]
    return job.run(
        Action(
            "samples",
            ENVIRONMENT,
            Worker("toolchains.samples.prepare", "prepare", _NEEDS),
            inputs={"samples": Folder(files, selection.label)},
            outputs=("samples.bin", "labels.json"),
            options={"inputs": inputs, "limit": selection.limit, **preprocess},
            table="preprocess",
            private=("samples.bin", "labels.json"),
        )
    )
