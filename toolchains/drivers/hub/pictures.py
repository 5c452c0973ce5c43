"""Says in the terms of [preprocess] how timm and Transformers prepare a picture."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from toolchains.samples import images

_NEAR = 4
"""Grey levels, on average. Rounding moves a crop by part of a pixel."""


def _levels(shares: Sequence[float] | float, scale: float = 255) -> list[float]:
    return [round(float(each) * scale, 4) for each in np.atleast_1d(shares)]


def of_timm(data: Mapping[str, Any]) -> dict[str, Any]:
    cropped = data["crop_mode"] == "center"
    return {
        "resize": "center-crop" if cropped else "stretch" if data["crop_mode"] == "squash" else "letterbox",
        "crop": min(1.0, data["crop_pct"]) if cropped else 1.0,
        "interpolation": "bicubic" if data["interpolation"] == "bicubic" else "bilinear",
        "mean": _levels(data["mean"]),
        "std": _levels(data["std"]),
    }


def of_transformers(folder: str, config: Any) -> tuple[list[int | None], dict[str, Any]]:
    """The input's shape, and the worker's report. Each reading is tried against the processor itself."""
    import transformers

    try:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError):
        size = getattr(config, "image_size", None)
        warning = "the checkpoint does not say how to prepare pictures; set [preprocess] to what it was trained with"
        return [1, getattr(config, "num_channels", 3), *[size if isinstance(size, int) else None] * 2], {
            "warnings": [warning]
        }

    blobs = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    picture = Image.fromarray(blobs).resize((900, 600), Image.Resampling.BICUBIC)
    wanted, square = (
        np.asarray(processor(each)["pixel_values"][0]) for each in (picture, picture.crop((0, 0, 600, 600)))
    )
    scale = 1 / processor.rescale_factor if getattr(processor, "do_rescale", True) else 1
    normalizes = getattr(processor, "do_normalize", False)
    shared = {
        "interpolation": "bicubic" if int(getattr(processor, "resample", 2)) == 3 else "bilinear",
        "mean": _levels(processor.image_mean if normalizes else 0, scale),
        "std": _levels(processor.image_std if normalizes else 1, scale),
        "color": "bgr" if getattr(processor, "do_flip_channel_order", False) else "rgb",
    }
    shape = [1, *square.shape]
    if wanted.shape != square.shape:  # it keeps a picture's proportions, which a fixed shape cannot
        return shape, {"preprocess": {"resize": "stretch", **shared}}

    edge = dict(processor.size).get("shortest_edge") or square.shape[1]
    crops = (min(square.shape[1:]) / edge, getattr(processor, "crop_pct", None) or 1)
    readings = [
        {"resize": "stretch", "crop": 1.0},
        *({"resize": "center-crop", "crop": min(1.0, each)} for each in crops),
    ]
    pixels = (wanted.T * shared["std"] + shared["mean"]).T

    def error(reading: Mapping[str, Any]) -> float:
        return float(
            np.abs(images.fit(picture, {"shape": shape, "layout": "nchw"}, {**shared, **reading}) - pixels).mean()
        )

    best = min(readings, key=error)
    if error(best) > _NEAR:  # with no scaling, pictures are refused until the recipe states one
        warning = f"[preprocess] cannot do what {type(processor).__name__} does; give ready arrays as samples"
        return shape, {"warnings": [warning]}
    return shape, {"preprocess": {**best, **shared}}
