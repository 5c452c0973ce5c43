"""Decodes and resizes pictures. Packages get a copy of some of these functions, whose bodies keep to Python 3.6."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from toolchains.errors import Mistake, brief
from toolchains.samples.layout import image_size
from toolchains.samples.stream import Array

Picture = Image.Image | Array

_MOST_PIXELS = 250_000_000
Image.MAX_IMAGE_PIXELS = None  # its own limit is below a phone camera's 200 million


def decode(path: str) -> Picture:
    try:
        return read_picture(path, _MOST_PIXELS)
    except Exception as error:  # each decoder has its own
        raise Mistake(f"{path} is not a readable image: {brief(error)}.\nFix: replace or remove it") from None


def read_picture(path: str, most_pixels: float) -> Picture:
    """The picture, turned as a viewer shows it. With over 8 bits a channel it is an array of its true values."""
    with open(path, "rb") as file:
        head = file.read(26)
    is_png, is_tiff = head[1:4] == b"PNG", head[:2] in (b"II", b"MM")
    try:
        stored = Image.open(path)
    except OSError:
        if not is_tiff:
            raise
        return _deep_colour(path, Image.Exif())
    with stored:
        if stored.width * stored.height > most_pixels:
            raise ValueError(f"it has {stored.width} x {stored.height} pixels, and the most is {most_pixels:,}")
        if is_tiff and _has_pages(stored):
            raise ValueError("it holds several pictures, and each needs a file of its own")
        bits = head[24] if is_png else np.max(getattr(stored, "tag_v2", {}).get(258, 8))  # TIFF's BitsPerSample
        if bits > 8 and stored.mode[0] not in "IF":
            return _deep_colour(path, stored.getexif())
        image = ImageOps.exif_transpose(stored)
    return np.asarray(image, np.float32)[..., None] if image.mode[0] in "IF" else image


def _has_pages(stored: Image.Image) -> bool:
    """A smaller second one is a preview."""
    if getattr(stored, "n_frames", 1) < 2:
        return False
    stored.seek(1)
    second = stored.size
    stored.seek(0)
    return second == stored.size


def _deep_colour(path: str, exif: Image.Exif) -> Array:
    """Pillow would keep only the top 8 bits of each value."""
    import imagecodecs

    with open(path, "rb") as file:
        data = file.read()
    values = np.atleast_3d(imagecodecs.png_decode(data) if data[1:4] == b"PNG" else imagecodecs.tiff_decode(data))
    planes = []
    for plane in values if values.shape[2] > 4 else values.transpose(2, 0, 1):  # a TIFF may store them apart
        image = Image.fromarray(plane.astype(np.float32))
        image.getexif()[274] = exif.get(274, 1)  # the orientation
        planes.append(np.asarray(ImageOps.exif_transpose(image)))
    return np.stack(planes, 2)


def size_of(path: str) -> tuple[int, int]:
    """The width and height that `decode` gives."""
    if path.endswith((".tif", ".tiff")):  # Pillow cannot open them all
        height, width = np.asarray(decode(path)).shape[:2]
        return width, height
    with Image.open(path) as stored:
        turned = stored.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (stored.height, stored.width) if turned else stored.size


def from_array(pixels: Array) -> Image.Image:
    """From uint8 [H, W] or [H, W, C], in RGB order."""
    return Image.fromarray(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))


def fit(picture: Picture, tensor: Mapping[str, Any], preprocess: Mapping[str, Any]) -> Array:
    """Its pixels in the input's shape: uint8 from an image, and float32 from an array of true values."""
    height, width, channels = image_size(tensor["shape"], tensor["layout"])
    if isinstance(picture, np.ndarray):
        colours = picture[..., :3] if picture.shape[2] >= 3 else picture[..., :1].repeat(channels, 2)
        if colours.shape[2] > channels:
            colours = colours @ np.array([[0.299], [0.587], [0.114]], np.float32)
        images = [Image.fromarray(np.ascontiguousarray(colours[..., channel])) for channel in range(channels)]
    else:
        images = [picture.convert("RGB" if channels == 3 else "L")]
    if preprocess["resize"] == "letterbox":
        images = [_letterbox(each, width, height, preprocess["pad"]) for each in images]
    else:
        box = _middle(images[0], width, height, preprocess["crop"]) if preprocess["resize"] == "center-crop" else None
        images = [
            each.resize((width, height), Image.Resampling[preprocess["interpolation"].upper()], box) for each in images
        ]
    pixels = np.dstack([np.asarray(each) for each in images])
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
    return Image.fromarray(pixels if image.mode == "F" else (pixels + 0.5).astype(np.uint8))


def _letterbox(image: Image.Image, width: int, height: int, pad: int) -> Image.Image:
    ratio = min(width / image.width, height / image.height)
    inner = _sampled(image, max(1, round(image.width * ratio)), max(1, round(image.height * ratio)))
    canvas = Image.new(image.mode, (width, height), (pad,) * 3 if image.mode == "RGB" else pad)
    canvas.paste(inner, ((width - inner.width) // 2, (height - inner.height) // 2))
    return canvas
