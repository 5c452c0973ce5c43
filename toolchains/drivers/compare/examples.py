"""Writes `examples.json`: small pictures of the worst samples, with what both models made of them."""

import base64
import colorsys
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from toolchains.metrics.assembly import Outputs, join
from toolchains.metrics.closeness import Closeness
from toolchains.metrics.compare import Steps, finite
from toolchains.metrics.logits import as_scores
from toolchains.metrics.scorer import Scorer
from toolchains.samples import stream
from toolchains.samples.layout import image_layout
from toolchains.samples.stream import Array

_FORMAT = 1
_IF_NONE_DIFFERS = 2
_SIDE, _LOSSLESS_SIDE = 320, 64
_PLOTTED_VALUES = 64
_TINT = 150
_HUES = [round(255 * part) for each in range(256) for part in colorsys.hsv_to_rgb(each * 0.618 % 1, 0.85, 1)]


def write(
    pairs: Iterable[tuple[Outputs, Outputs]],
    assembly: Steps,
    inputs: Sequence[Mapping[str, Any]],
    pixels: Mapping[str, Any],
    worst: Sequence[int],
    scorer: Scorer | None,
    logits: Sequence[str] = (),
) -> None:
    """`pixels` has the `mean`, `std` and `color` with which the samples were prepared."""
    wanted, found = worst or range(_IF_NONE_DIFFERS), {}
    every = zip(pairs, stream.read("samples.bin"), json.loads(Path("labels.json").read_text()), strict=False)
    for index, (pair, sample, label) in enumerate(islice(every, max(wanted) + 1)):
        if index in wanted:
            images = (_picture(values, each["layout"], **pixels) for values, each in zip(sample, inputs, strict=True))
            picture: dict[str, Any] = next(filter(None, images), {})
            want, got = (finite(join(each, assembly)) for each in pair)
            matters = scorer.mattering(index, want) if scorer else {}
            judged = [_as_judged(finite(each), logits, assembly, matters) for each in pair]
            found[index] = {"index": index, "label": label, **picture, **_both(want, got, judged, scorer)}
    examples = [found[index] for index in wanted if index in found]
    Path("examples.json").write_text(json.dumps({"format": _FORMAT, "samples": examples}))


def _as_judged(parts: Outputs, logits: Sequence[str], assembly: Steps, matters: Outputs) -> Outputs:
    joined = join({name: as_scores(each) if name in logits else each for name, each in parts.items()}, assembly)
    return {name: each.ravel()[matters[name].ravel()] if name in matters else each for name, each in joined.items()}


def _both(want: Outputs, got: Outputs, judged: Sequence[Outputs], scorer: Scorer | None) -> dict[str, Any]:
    errors = {}
    for name in want:
        (closeness := Closeness()).add(judged[0][name], judged[1][name])
        errors[name] = closeness.metrics()["sqnr_db"]
    output = min(errors, key=errors.__getitem__)
    source, built = (dict(scorer.prediction(each)) if scorer else {} for each in (want, got))
    found: dict[str, Any] = {"output": output, "sqnr_db": round(errors[output], 1), "source": source, "built": built}
    if "mask" in source:
        differs = source["mask"] != built["mask"]
        found |= {"differs": _overlay(differs, [0, 0, 0, 255, 0, 255], 255), "differing_share": float(differs.mean())}
        for each in (source, built):
            each["mask"] = _overlay(each["mask"], _HUES, _TINT)
    if not source:
        for each, outputs in zip((source, built), judged, strict=True):
            values = outputs[output].ravel()
            each["values"] = values[:: -(-values.size // _PLOTTED_VALUES) or 1].astype(float).tolist()
    return found


def _picture(values: Array, layout: str | None, mean: list[float], std: list[float], color: str) -> dict[str, Any]:
    # By the shape again, since input_layout may have moved the axes.
    if not layout or not (layout := image_layout(values.shape, None, layout)):
        return {}
    values = values[..., None] if layout == "hw" else values.reshape(values.shape[-3:])
    values = (values.transpose(1, 2, 0) if layout == "nchw" else values).astype(np.float32)
    levels = values * std + mean if values.shape[2] >= max(len(mean), len(std)) else values
    # These values never were pixels.
    if not (np.abs(levels - np.clip(np.rint(levels), 0, 255)).max() < 0.01 and levels.max() > 1.5):
        levels = (values - values.min()) * 255 / (np.ptp(values) or 1)
    whole = np.rint(levels[..., ::-1] if color == "bgr" else levels).astype(np.uint8)
    image = Image.fromarray(whole[..., 0] if whole.shape[2] == 1 else whole)
    image.thumbnail((_SIDE, _SIDE))
    data = _encoded(image, "png") if max(image.size) <= _LOSSLESS_SIDE else _encoded(image, "jpeg", quality=75)
    return {"picture": data, "width": image.width, "height": image.height}


def _overlay(classes: Array, palette: Sequence[int], opacity: int) -> str:
    """Class 0 is left transparent."""
    image = Image.fromarray(np.where(classes > 0, (classes.astype(int) - 1) % 255 + 1, 0).astype(np.uint8))
    image.thumbnail((_SIDE, _SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    image.putpalette(palette)
    return _encoded(image, "png", transparency=bytes([0, *[opacity] * (len(palette) // 3 - 1)]))


def _encoded(image: Image.Image, kind: str, **settings: Any) -> str:
    image.save(buffer := io.BytesIO(), kind, **settings)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
