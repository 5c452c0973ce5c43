"""Turns what a model's metadata says about its pictures into `[preprocess]` keys, with the standard library only."""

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
    """Every Ultralytics export records its task, and takes values from 0 to 1."""
    return {"resize": "center-crop" if task == "classify" else "letterbox", "mean": [0.0], "std": [255.0]}


def of_onnx(properties: Mapping[str, str]) -> dict[str, Any]:
    """Reads a model's `metadata_props`. The result is empty if they do not state the scaling."""
    stated = {key.lower(): value.strip().lower() for key, value in properties.items()}
    if stated.get("author") == "ultralytics":
        return of_ultralytics(stated.get("task", ""))
    if not (scaling := _NOMINAL_RANGES.get(stated.get("image.nominalpixelrange", ""))):
        return {}
    color = "bgr" if stated.get("image.bitmappixelformat", "").startswith("bgr") else "rgb"
    return {"mean": [scaling[0]], "std": [scaling[1]], "color": color}
