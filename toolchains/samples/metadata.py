"""How a model's own metadata says to prepare its pictures, as keys of `[preprocess]`. Standard library only."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# Image.NominalPixelRange, in ONNX's docs/MetadataProps.md
_NOMINAL_RANGES = {
    "nominalrange_0_255": (0.0, 1.0),
    "normalized_0_1": (0.0, 255.0),
    "normalized_1_1": (127.5, 127.5),
    "nominalrange_16_235": (-16 * 255 / 219, 255 / 219),
}


def of_ultralytics(task: str) -> dict[str, Any]:
    """Its exports record their task, and all take 0 to 1."""
    return {"resize": "center-crop" if task == "classify" else "letterbox", "mean": [0.0], "std": [255.0]}


def of_onnx(properties: Mapping[str, str]) -> dict[str, Any]:
    """From a model's `metadata_props`. Empty if they do not say."""
    stated = {key.lower(): value.strip().lower() for key, value in properties.items()}
    if stated.get("author") == "ultralytics":
        return of_ultralytics(stated.get("task", ""))
    if not (scaling := _NOMINAL_RANGES.get(stated.get("image.nominalpixelrange", ""))):
        return {}
    color = "bgr" if stated.get("image.bitmappixelformat", "").startswith("bgr") else "rgb"
    return {"mean": [scaling[0]], "std": [scaling[1]], "color": color}
