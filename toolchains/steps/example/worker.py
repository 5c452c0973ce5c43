"""Keeps a prepared sample or makes one up, and adds copies that differ from it by a rounding."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from toolchains.samples import images, stream
from toolchains.samples.arrays import Tensor
from toolchains.samples.layout import image_size
from toolchains.samples.prepare import prepare
from toolchains.samples.stream import Array

_COPIES = 7


def _shaken(values: Array, random: np.random.RandomState) -> Array:
    if values.dtype == np.uint8:
        return np.asarray(np.clip(values + random.randint(-1, 2, values.shape), 0, 255), np.uint8)
    if values.dtype.kind == "f":
        return np.asarray(values * random.uniform(0.99, 1.01, values.shape), values.dtype)
    return values


def _is_picture(tensor: Tensor, pixels: bool, preprocess: Mapping[str, Any]) -> bool:
    """The shape alone cannot tell, since a spectrogram has a picture's shape too."""
    if not tensor["layout"]:
        return False
    normalized = any(preprocess["mean"]) or set(preprocess["std"]) != {1}
    return bool(pixels or normalized or image_size(tensor["shape"], tensor["layout"])[2] == 3)


def _picture(pixels: Array, tensor: Tensor, color: str) -> Image.Image:
    height, width, channels = image_size(tensor["shape"], tensor["layout"])
    if tensor["layout"] == "nchw":
        pixels = pixels.reshape(channels, height, width).transpose(1, 2, 0)
    return images.from_array(pixels.reshape(height, width, channels)[..., :: -1 if color == "bgr" else 1])


def _made_up(tensor: Tensor, pixels: bool, random: np.random.RandomState) -> Array:
    shape = tensor["shape"]
    if pixels:  # It makes patches, since a convolution gives much the same result for all noise.
        coarse = random.randint(0, 256, [min(size, 7) for size in shape]).astype(np.uint8)
        return coarse[np.ix_(*(np.arange(size) * min(size, 7) // size for size in shape))]
    if tensor["scale"]:
        limits = np.iinfo(tensor["dtype"])
        return np.asarray(random.randint(limits.min, limits.max + 1, shape), tensor["dtype"])
    # 0 and 1 are safe for what may be an index.
    return np.asarray(random.random_sample(shape) if "float" in tensor["dtype"] else random.randint(0, 2, shape))


def pick(inputs: Sequence[Tensor], real: bool, **preprocess: Any) -> dict[str, object]:
    """Writes `samples.bin` and `picture.png`, starting from `prepared.bin` if there is one."""
    arrays = next(stream.as_stored("prepared.bin")) if Path("prepared.bin").exists() else []
    pixels = [values.dtype == np.uint8 for values in arrays]
    pixels = pixels or [_is_picture(each, False, preprocess) for each in inputs]
    pictures = [_is_picture(*pair, preprocess) for pair in zip(inputs, pixels, strict=True)]
    random = np.random.RandomState(0)
    if not real:
        arrays = [_made_up(*pair, random) for pair in zip(inputs, pixels, strict=True)]

    Path("samples").mkdir()
    Path("picture.png").touch()
    if len(inputs) == 1 and pictures[0] and pixels[0]:
        # The sample is prepared again from the file, so that the expected outputs belong to exactly that file.
        _picture(arrays[0], inputs[0], preprocess["color"]).save("picture.png")
        shutil.copy("picture.png", "samples/0.png")
        prepare(inputs, None, **preprocess)
    elif real:
        shutil.copy("prepared.bin", "samples.bin")
    else:
        by_place = [{**tensor, "name": f"arr_{index}"} for index, tensor in enumerate(inputs)]
        np.savez("samples/0.npz", *arrays)
        prepare(by_place, None, **preprocess)
    tensors, first = stream.tensors_of("samples.bin"), next(stream.as_stored("samples.bin"))
    stream.write("samples.bin", [first, *([_shaken(each, random) for each in first] for _ in range(_COPIES))], tensors)
    found = zip(inputs, pictures, pixels, strict=True)
    return {"inputs": [{"layout": each["layout"] if picture else None, "pixels": has} for each, picture, has in found]}
