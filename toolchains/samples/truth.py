"""Reads each sample's labels, and moves boxes, keypoints and masks as `[preprocess]` moved its picture."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, repeat
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from toolchains import text
from toolchains.errors import Mistake
from toolchains.samples import arrays, images, prepare
from toolchains.samples.arrays import Tensor
from toolchains.samples.layout import image_size
from toolchains.samples.select import IMAGE_SUFFIXES
from toolchains.samples.stream import Array

Size = tuple[int, int]
"""A size is a width and a height."""

_UNLABELLED, _WHITE_16 = 255, 65535
_LABEL_MB = 20
_ROWS = "write one object on each line: its class, then centre x, centre y, width and height as shares from 0 to 1"


def placing(picture: Size, model: Size, resize: str, crop: float = 1.0) -> tuple[Array, Array]:
    """Gives the factor and offset that map a point in the picture to the input, both on a scale from 0 to 1."""
    before, after = np.array(picture), np.array(model)
    if resize == "letterbox":
        inner = np.array([max(1, round(side * min(after / before))) for side in picture])
        return inner / after, (after - inner) // 2 / after
    factor = before * max(after / before) / after / crop if resize == "center-crop" else np.ones(2)
    return factor, (1 - factor) / 2


@dataclass(frozen=True)
class Labels:
    """Holds one sample's labels. Nothing is parsed until a task asks, since only the task knows what they mean."""

    number: int | None = None
    array: Array | None = None
    """This is the sample's part of an `.npz` file's labels."""
    file: Path | None = None
    """This is a YOLO label file, or a mask."""
    empty: bool = False
    """Other pictures have label files and this one has none, which in YOLO's format means that it shows nothing."""
    where: str = ""
    picture: Size = (1, 1)
    model: Size = (1, 1)
    resize: str = "stretch"
    crop: float = 1.0

    def category(self) -> int | None:
        return self.number

    def raw(self) -> Any:
        """Gives the label as it was stored, for the user's own metric function."""
        if self.file:
            return self._text() if self.file.suffix == ".txt" else self._stored_mask()
        return self.array if self.number is None else self.number

    def objects(self, keypoints: int) -> Array | None:
        if (rows := self._rows()) is None:
            return None
        factor, offset = placing(self.picture, self.model, self.resize, self.crop)
        found = np.zeros((len(rows), 5 + 3 * keypoints))
        for result, (where, row) in zip(found, rows, strict=True):
            box, points = _box_and_points(where, row, keypoints)
            points[:, :2] = points[:, :2] * factor + offset
            points[:, 2] *= ((points[:, :2] >= 0) & (points[:, :2] <= 1)).all(1)
            result[:] = [row[0], *np.clip(box * factor + offset, 0, 1).ravel(), *points.ravel()]
        return np.asarray(found[(found[:, 3:5] > found[:, 1:3]).all(1)])  # a crop may leave nothing of an object

    def mask(self, classes: int) -> Array | None:
        if (stored := self._stored_mask()) is None:
            return None
        if classes == 2 and not (stored == 1).any():  # a mask of one class is usually drawn in white
            stored = np.where((stored == _UNLABELLED) | (stored == _WHITE_16), 1, stored)
        factor, offset = placing(self.picture, self.model, self.resize, self.crop)
        columns, rows = (
            np.floor(((np.arange(side) + 0.5) / side - offset[axis]) / factor[axis] * stored.shape[1 - axis])
            for axis, side in enumerate(self.model)
        )
        mask = stored.take(rows.astype(int), 0, mode="clip").take(columns.astype(int), 1, mode="clip").astype(int)
        inside = np.outer((rows >= 0) & (rows < stored.shape[0]), (columns >= 0) & (columns < stored.shape[1]))
        return np.where(inside & (mask != _UNLABELLED) & (mask != _WHITE_16), mask, -1)

    def characters(self) -> list[int] | None:
        """A row of class numbers is padded with negative ones."""
        if self.array is None or self.array.ndim != 1:
            return None
        return [int(each) for each in self.array if each >= 0]

    def _text(self) -> str:
        try:
            return text.read(Path(str(self.file)), _LABEL_MB)
        except text.NotText as fault:
            raise Mistake(f"{self.file}: {fault}") from None

    def _rows(self) -> list[tuple[str, Array]] | None:
        """Gives each row with its location, for messages. An array's rows of negative class or no size are padding."""
        if self.array is not None and self.array.ndim == 2:
            rows = [(self.where, row) for row in self.array.astype(float) if row[0] >= 0 and row[1:].any()]
        elif self.file and self.file.suffix == ".txt":
            lines = enumerate(self._text().split("\n"), 1)
            rows = [(f"{self.file}:{number}", _numbers(line)) for number, line in lines if line.strip()]
        else:
            return [] if self.empty else None
        for where, row in rows:
            if len(row) < 5 or not np.isfinite(row).all() or row[0] < 0 or row[0] % 1 or np.abs(row[1:5]).max() > 1.5:
                raise Mistake(f"{where}: this is not a label in YOLO's format.\nFix: {_ROWS}")
        return rows

    def _stored_mask(self) -> Array | None:
        if self.array is not None:
            return self.array.squeeze() if self.array.squeeze().ndim == 2 else None
        if self.file and self.file.suffix != ".txt":
            image = images.decode(str(self.file))
            if isinstance(image, np.ndarray) and image.shape[2] == 1:
                return np.rint(image[..., 0]).astype(int)
            if isinstance(image, np.ndarray) or image.mode not in ("1", "L", "P"):
                raise Mistake(
                    f"{self.file} is in colour.\nFix: save each pixel's class number, as grey or with a palette"
                )
            return np.asarray(image)
        if (rows := self._rows()) is None:
            return None
        canvas = Image.new("I", self.picture)
        for where, row in rows:
            if len(row) < 7 or len(row) % 2 == 0:
                raise Mistake(f"{where}: this is not an outline.\nFix: write the class, then x and y of each corner")
            # The model's class 0 is the background, which has no outline.
            corners = (row[1:].reshape(-1, 2) * self.picture - 0.5).round()
            ImageDraw.Draw(canvas).polygon(corners.ravel().tolist(), int(row[0]) + 1)
        return np.asarray(canvas)


def _numbers(line: str) -> Array:
    try:
        return np.array(line.split(), float)
    except ValueError:
        return np.zeros(0)


def _box_and_points(where: str, row: Array, keypoints: int) -> tuple[Array, Array]:
    """Returns the box as two corners, and the keypoints as rows of x, y and visibility."""
    box = np.stack([row[1:3] - row[3:5] / 2, row[1:3] + row[3:5] / 2])
    if len(row) == 5:
        return box, np.zeros((keypoints, 3))
    if keypoints and len(row) == 5 + 3 * keypoints:
        return box, row[5:].reshape(-1, 3).copy()
    if keypoints and len(row) == 5 + 2 * keypoints:
        return box, np.column_stack([points := row[5:].reshape(-1, 2), points.any(1)])
    if not keypoints and len(row) % 2:
        outline = row[1:].reshape(-1, 2)
        return np.stack([outline.min(0), outline.max(0)]), np.zeros((0, 3))
    then = f", then x, y and visibility for each of the model's {keypoints} keypoints" * bool(keypoints)
    raise Mistake(f"{where}: {len(row)} numbers are not a label for this model.\nFix: {_ROWS}{then}")


def has_classes() -> bool:
    return any(each is not None for each in json.loads(Path("labels.json").read_text()))


def has_masks() -> bool:
    return any(Path("labels").glob("*.png"))


def read(
    inputs: Sequence[Tensor],
    limit: int | None,
    resize: str,
    crop: float = 1.0,
    half: int | None = None,
    held_out: bool | None = None,
) -> Iterator[Labels]:
    """Yields each prepared sample's labels, from `labels.json` and any folders `samples` and `labels`."""
    numbers = json.loads(Path("labels.json").read_text())
    if not Path("samples").is_dir():
        yield from map(Labels, numbers)
        return
    files = {path.stem: path for path in Path("labels").glob("*")}
    yolo = any(path.suffix == ".txt" for path in files.values())
    height, width, _ = image_size(inputs[0]["shape"], inputs[0]["layout"]) if inputs[0]["layout"] else (1, 1, 1)
    classes = iter(numbers)
    origins = prepare.choose(inputs, limit, half, held_out).origins()
    for (path, count), picked in groupby(origins, lambda origin: origin[:2]):
        places, is_image = {place for *_, place in picked}, path.endswith(IMAGE_SUFFIXES)
        size = images.size_of(path) if is_image else _stored_size(path, inputs) or (width, height)
        file, where = files.get(Path(path).stem), f'{path}, array "labels"'
        for place, array in enumerate(_arrays(path, count, inputs)):
            if place in places:
                moved = size, (width, height), resize, crop
                yield Labels(next(classes, None), array, file, yolo and is_image, where, *moved)


def _stored_size(path: str, inputs: Sequence[Tensor]) -> Size | None:
    """Gives the size of the pictures in a NumPy file, if it holds pictures."""
    if not path.endswith((".npy", ".npz")):
        return None
    with arrays.opened(path, inputs) as (stored, _, _):
        _, picture, channels_first = arrays.interpret_shape(stored[0], inputs[0])
    return (picture[1 + channels_first], picture[channels_first]) if picture else None


def _arrays(path: str, count: int, inputs: Sequence[Tensor]) -> Iterator[Array | None]:
    if path.endswith(".npz"):
        with arrays.opened(path, inputs) as (_, _, stored):
            if stored and stored.dtype.kind in "biuf":
                stacked = count > 1 or (len(stored.shape) > 2 and stored.shape[0] == 1)
                yield from (part.reshape(stored.shape[stacked:]) for part in stored.parts(count))
                return
    yield from repeat(None, count)
