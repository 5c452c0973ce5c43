"""Measures the samples' sizes, and ranks a source's outputs for several scalings against the labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from toolchains.metrics.assembly import Outputs, join
from toolchains.metrics.compare import Steps, choose_scorer, finite, first_few
from toolchains.metrics.scorer import Clues, Picture, Scorer
from toolchains.samples import arrays, images, stream, truth, video
from toolchains.samples.layout import image_size
from toolchains.samples.select import IMAGE_SUFFIXES, VIDEO_SUFFIXES

_LEAST_SKILL = 0.2
"""A winner must surely get this share of the way from chance to a perfect score."""


class Survey(TypedDict):
    pixels: bool
    """This is true if any sample goes through `[preprocess]`."""
    sizes: list[Sequence[int]]
    """The height and width of the pictures in each file."""
    shapes: dict[str, list[Sequence[int]]]
    """The shape that the array of each name has in each file. That of an `.npy` file is named ""."""


def survey() -> Survey:
    found = Survey(pixels=False, sizes=[], shapes={})
    for path in sorted(map(str, Path("samples").iterdir())):
        if path.endswith(IMAGE_SUFFIXES):
            found["sizes"].append(_size(images.decode(path)))
        elif path.endswith(VIDEO_SUFFIXES):
            found["sizes"] += [_size(frame()) for frame in video.frames(path, 1)]
        else:
            with arrays.open_arrays(path) as stored:
                for name in (each for each in stored if each != "labels"):
                    found["shapes"].setdefault(name, []).append(shape := stored[name].shape)
                    found["pixels"] |= (pixels := stored[name].dtype == np.uint8)
                    if pixels and len(shape) > 1 and all(shape):
                        found["sizes"].append(shape[-3:-1] if len(shape) > 2 and shape[-1] <= 4 else shape[-2:])
    found["pixels"] |= bool(found["sizes"])
    return found


def _size(picture: images.Picture) -> Sequence[int]:
    return picture.shape[:2] if isinstance(picture, np.ndarray) else picture.size[::-1]


class Ranking(TypedDict):
    metric: str
    samples: int
    scores: list[float]
    best: int
    beaten: list[bool]
    """For each, whether the 95% interval of its loss against the best one, on the same samples, lies above zero."""
    skilled: bool
    """Whether the best is well above chance. If it is not, the labels are wrong or no scaling tried is right."""


def rank(
    count: int, names: Sequence[str], samples: Mapping[str, Any], assembly: Steps, own_task: str | None
) -> dict[str, Ranking]:
    """Reads `0.bin`, `1.bin` and so on. The result is empty if no task that we know reads these outputs and labels."""

    def outputs(index: int) -> Iterator[Outputs]:
        return (finite(join(dict(zip(names, each, strict=True)), assembly)) for each in stream.read(f"{index}.bin"))

    def scored(first: int, second: int) -> Scorer:
        scorer = choose_scorer(None, clues)
        assert scorer
        for want, got, labels in zip(outputs(first), outputs(second), truth.read(**samples), strict=False):
            scorer.add(want, got, labels)
        return scorer

    given = next((each for each in samples["inputs"] if each["layout"]), None)
    picture = Picture(*image_size(given["shape"], given["layout"])[:2], given["layout"] == "nchw") if given else None
    known = Clues({}, picture, truth.has_classes(), mask_labels=truth.has_masks(), own_task=own_task)
    with np.errstate(all="ignore"):  # A wrong scaling gives any values, which may also hide the task.
        every = (replace(known, outputs=first_few(outputs(index))) for index in range(count))
        clues = next((each for each in every if choose_scorer(None, each)), known)
        scorers = [scored(index, index) for index in range(count)] if clues.outputs else []
        if not scorers or "chance" not in scorers[0].facts():
            return {}
        metric = scorers[0].facts()["chance"]["metric"].removeprefix("source_")
        estimates = [each.estimates().get(metric) for each in scorers]
        scores = [each.value if each else 0.0 for each in estimates]
        if not (top := estimates[best := scores.index(max(scores))]):
            return {}
        losses = [scored(best, index).estimates()[f"{metric.removesuffix('_accuracy')}_drop"] for index in range(count)]
    chance = scorers[best].facts()["chance"]["value"]
    skilled = (top.low or 0) > chance + _LEAST_SKILL * (1 - chance)
    beaten = [(each.low or 0) > 0 for each in losses]
    return {
        "ranking": Ranking(metric=metric, samples=top.samples, scores=scores, best=best, beaten=beaten, skilled=skilled)
    }
