"""Takes samples from the labelled datasets in the data folder."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.zoo.samples.split import Split

_PERSON = "0"
_LEAST_PERSON = 100  # pixels of height
Box = tuple[float, float, float, float]


def _part(split: Split) -> str:
    return "calibration" if split.calibrates else "holdout"


def imagenet(split: Split) -> None:
    for picture in split.choose(sorted(split.folders.in_data(f"labelled/imagenet/{_part(split)}").glob("*/*"))):
        shutil.copyfile(picture, split.path(split.name, picture.parent.name, picture.name))


def keywords(split: Split) -> None:
    with np.load(split.folders.in_data(f"labelled/kws/{_part(split)}.npz")) as stored:
        chosen = split.choose(range(len(stored["labels"])))
        np.savez(split.path(f"{split.name}.npz"), features=stored["features"][chosen], labels=stored["labels"][chosen])


def _coco(split: Split) -> Iterator[tuple[Path, Path]]:
    """Gives each picture with its label file, which a picture of no object lacks."""
    coco = split.folders.in_data("labelled/coco")
    for picture in sorted((coco / "images" / split.name).iterdir()):
        yield picture, coco / "labels" / split.name / f"{picture.stem}.txt"


def objects(split: Split) -> None:
    shutil.copyfile(split.folders.in_data("labelled/coco/data.yaml"), split.path("data.yaml"))
    for pair in split.choose(_coco(split)):
        for kind, file in zip(("images", "labels"), pair, strict=True):
            if file.exists():
                shutil.copyfile(file, split.path(kind, split.name, file.name))


def _views(picture: Path, labels: Path) -> Iterator[Box]:
    """A picture with people gives itself, and for each of them a square around the body and one around the head."""
    rows = [row.split() for row in labels.read_text().splitlines()] if labels.exists() else []
    with Image.open(picture) as image:
        width, height = image.size
    boxes = [np.array(row[1:5], float) * [width, height, width, height] for row in rows if row[:1] == [_PERSON]]
    if boxes:
        yield 0, 0, width, height
    for x, y, across, down in (box for box in boxes if box[3] >= _LEAST_PERSON):
        body, head = 0.6 * max(across, down), 0.5 * min(max(across, down / 2), down)
        yield x - body, y - body, x + body, y + body
        top = y - down / 2 - head / 4
        yield x - head, top, x + head, top + 2 * head


def people(split: Split) -> None:
    views = [(picture, box) for picture, labels in _coco(split) for box in _views(picture, labels)]
    for index, (picture, box) in enumerate(split.choose(views)):
        with Image.open(picture) as image:
            image.convert("RGB").crop(box).save(split.path(split.name, f"{picture.stem}-{index}.jpg"), quality=95)
