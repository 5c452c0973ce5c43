"""Writes each model's samples, in a layout that a user might have. The same inputs give the same samples."""

from collections.abc import Callable
from pathlib import Path
from random import Random

from benchmarks.zoo.models import Folders, Model
from benchmarks.zoo.samples import datasets, rendered, tokens
from benchmarks.zoo.samples.split import Split

MAKERS: dict[str, Callable[[Split], None]] = {
    "imagenet": datasets.imagenet,
    "keywords": datasets.keywords,
    "objects": datasets.objects,
    "people": datasets.people,
    "lines": rendered.lines,
    "turned_lines": rendered.turned_lines,
    "pages": rendered.pages,
    "files": tokens.files,
    "sentences": tokens.sentences,
}


def write_samples(model: Model, folders: Folders, into: Path) -> None:
    into.mkdir()
    for name, count in zip(("train", "val"), model.counts, strict=True):
        MAKERS[model.samples](Split(name, count, into, model, folders, Random(name)))
