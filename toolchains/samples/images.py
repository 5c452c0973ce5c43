"""Decodes and resizes pictures."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from toolchains.errors import Mistake, brief
from toolchains.samples.layout import image_size
from toolchains.samples.stream import Array

_MOST_PIXELS = 250_000_000
Image.MAX_IMAGE_PIXELS = None  # its own limit is below a phone camera's 200 million


def decode(path: str) -> Image.Image:
    """The picture as a viewer shows it, with 8 bits a channel."""
    try:
        with Image.open(path) as stored:
            if stored.width * stored.height > _MOST_PIXELS:
                raise ValueError(f"it has {stored.width} x {stored.height} pixels, and the most is {_MOST_PIXELS:,}")
            image = ImageOps.exif_transpose(stored)
    except Exception as error:  # each of Pillow's decoders has its own
        raise Mistake(f"{path} is not a readable image: {brief(error)}.\nFix: replace or remove it") from None
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        return Image.fromarray((np.clip(np.asarray(image), 0, 65535) >> 8).astype(np.uint8))
    return image


def size_of(path: str) -> tuple[int, int]:
    """The width and height that `decode` gives."""
    with Image.open(path) as stored:
        turned = stored.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (stored.height, stored.width) if turned else stored.size


def from_array(pixels: Array) -> Image.Image:
    """From uint8 [H, W] or [H, W, C], in RGB order."""
    return Image.fromarray(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))


def fit(image: Image.Image, tensor: Mapping[str, Any], preprocess: Mapping[str, Any]) -> Array:
    """uint8 pixels in the input's shape."""
    height, width, channels = image_size(tensor["shape"], tensor["layout"])
    image = image.convert("RGB" if channels == 3 else "L")
    if preprocess["resize"] == "letterbox":
        image = _letterbox(image, width, height, preprocess["pad"])
    else:
        box = _middle(image, width, height, preprocess["crop"]) if preprocess["resize"] == "center-crop" else None
        image = image.resize((width, height), Image.Resampling[preprocess["interpolation"].upper()], box)
    pixels = np.asarray(image).reshape(height, width, channels)
    if preprocess["color"] == "bgr":
        pixels = pixels[..., ::-1]
    if tensor["layout"] == "nchw":
        pixels = pixels.transpose(2, 0, 1)
    return pixels.reshape(tensor["shape"])


def _middle(image: Image.Image, width: int, height: int, crop: float) -> tuple[float, float, float, float]:
    """The part that torchvision keeps, which resizes and then crops, each to whole pixels."""
    ratio = max(int(width / crop) / image.width, int(height / crop) / image.height)
    wide, high = (int(size * ratio + 1e-6) for size in image.size)
    left, top = round((wide - width) / 2), round((high - height) / 2)
    right, bottom = image.width * (left + width) / wide, image.height * (top + height) / high
    return image.width * left / wide, image.height * top / high, right, bottom


def _sampled(image: Image.Image, width: int, height: int) -> Image.Image:
    """Bilinear as in OpenCV, which YOLO models are trained with. Pillow's would smooth a picture that it shrinks."""
    pixels = np.asarray(image)
    for axis, size in enumerate((height, width)):
        places = np.clip((np.arange(size) + 0.5) * (pixels.shape[axis] / size) - 0.5, 0, pixels.shape[axis] - 1)
        below = places.astype(int)
        weight = np.expand_dims(
            (places - below).astype(np.float32), [each for each in range(pixels.ndim) if each != axis]
        )
        pixels = pixels.take(below, axis) * (1 - weight) + pixels.take(below + 1, axis, mode="clip") * weight
    return Image.fromarray((pixels + 0.5).astype(np.uint8))


def _letterbox(image: Image.Image, width: int, height: int, pad: int) -> Image.Image:
    ratio = min(width / image.width, height / image.height)
    inner = _sampled(image, max(1, round(image.width * ratio)), max(1, round(image.height * ratio)))
    canvas = Image.new(image.mode, (width, height), (pad,) * len(image.getbands()))
    canvas.paste(inner, ((width - inner.width) // 2, (height - inner.height) // 2))
    return canvas
