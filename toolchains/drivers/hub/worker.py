"""Loads a timm or Transformers checkpoint, exports it, and says in the terms of [preprocess] how it takes pictures."""

import inspect
import json
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from toolchains.drivers.hub import whisper
from toolchains.errors import Mistake, brief
from toolchains.samples import images
from toolchains.shapes import fix_shapes
from toolchains.steps.torch import exporting

Shapes = Mapping[str, Sequence[int]]
_FOLDER = "checkpoint"
_TOKENS = 128
_SOUND_SHAPES: dict[str, list[int | None]] = {"input_values": [1, None], "input_features": [1, None, None]}
_BY_FUNCTION = "build the model in a function, and name that with python in [source]"
_NEAR = 4
"""The mean difference in grey levels that is allowed, since rounding moves a crop by part of a pixel."""


def export(shapes: Shapes, opset: int | None, part: str | None, max_tokens: int | None) -> exporting.Report:
    exporting.set_up()
    try:
        config = dict(json.loads(Path(_FOLDER, "config.json").read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise Mistake(f"the checkpoint has no readable config.json: {brief(error)}\nFix: {_BY_FUNCTION}") from None
    if max_tokens and part != "decoder":
        raise Mistake('max_tokens is for part = "decoder".\nFix: remove it')
    if config.get("model_type") == "whisper":
        return whisper.export(_FOLDER, shapes, opset, part, max_tokens)
    if "model_type" in config and config["model_type"] != "timm_wrapper":
        return _from_transformers(shapes, opset, part)
    if part:
        raise Mistake("the model has no encoder or decoder.\nFix: remove part from [export]")
    return _from_timm(shapes, opset)


def _unloadable(library: Any, error: Exception) -> Mistake:
    traceback.print_exc()
    return Mistake(
        f"{library.__name__} {library.__version__} cannot load the checkpoint: {brief(error)}\n"
        f"Fix: a repository's own code is never run. If the model needs that, {_BY_FUNCTION}"
    )


def _from_timm(shapes: Shapes, opset: int | None) -> exporting.Report:
    import timm

    try:
        model = timm.create_model(f"local-dir:{_FOLDER}", pretrained=True, exportable=True).eval()
    except Exception as error:
        raise _unloadable(timm, error) from None
    data = timm.data.resolve_model_data_config(model)
    shape = fix_shapes({"input": [1, *data["input_size"]]}, shapes, fix_batch=True)["input"]
    exporting.export(timm.utils.reparameterize_model(model), {"input": exporting.probe(shape)}, opset)
    names = model.pretrained_cfg.get("label_names")
    return {"preprocess": _timm_preprocess(data), "labels": list(map(str, names)) if isinstance(names, list) else []}


def _load(part: str | None) -> Any:
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(_FOLDER, trust_remote_code=False)
        known = [getattr(transformers, name) for name in config.architectures or () if hasattr(transformers, name)]
        model, report = (known[0] if known else transformers.AutoModel).from_pretrained(
            _FOLDER, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, trust_remote_code=False
        )
    except Exception as error:
        raise _unloadable(transformers, error) from None
    if lacking := sorted(name for name in report["missing_keys"] if "masked_spec_embed" not in name):
        raise Mistake(
            f"the checkpoint has no weights for {', '.join(lacking[:3])}, which would be random.\nFix: {_BY_FUNCTION}"
        )
    model.config.use_cache = False
    writes = config.is_encoder_decoder and model.can_generate()
    if part == "decoder" or bool(part) != writes:
        fix = 'set part = "encoder" in [export]' if writes else "remove part from [export]"
        raise Mistake(f"of a model that writes text with a decoder, only Whisper can be exported whole.\nFix: {fix}")
    return (model.get_encoder() if part else model).eval()


def _from_transformers(shapes: Shapes, opset: int | None, part: str | None) -> exporting.Report:
    model, report = _load(part), exporting.Report()
    main, takes = model.main_input_name, inspect.signature(model.forward).parameters
    declared = {main: _SOUND_SHAPES.get(main)}
    if main == "pixel_values":
        declared[main], report = _transformers_preprocess(model.config)
    elif main == "input_ids":
        tokens = next(iter(shapes.values()), [1, _TOKENS])
        has_types = getattr(model.config, "type_vocab_size", 0) > 1
        names = (main, "attention_mask", *["token_type_ids"] * has_types)
        declared = {name: list(tokens) for name in names if name in takes}
    dtype = torch.int32 if main == "input_ids" else torch.float32  # Few NPUs have int64.
    inputs = {name: exporting.probe(shape, dtype) for name, shape in fix_shapes(declared, shapes, True).items()}
    if "attention_mask" in inputs:
        inputs["attention_mask"][:, 0] = 1
    exporting.export(model, inputs, opset, by_keyword=True)
    labels = [str(name) for _, name in sorted((model.config.id2label or {}).items())]
    return report | {"labels": [] if labels[:1] == ["LABEL_0"] else labels}  # Every model has such labels by default.


def _levels(shares: Sequence[float] | float, scale: float = 255) -> list[float]:
    return [round(float(each) * scale, 4) for each in np.atleast_1d(shares)]


def _timm_preprocess(data: Mapping[str, Any]) -> dict[str, object]:
    cropped = data["crop_mode"] == "center"
    return {
        "resize": "center-crop" if cropped else "stretch" if data["crop_mode"] == "squash" else "letterbox",
        "crop": min(1.0, data["crop_pct"]) if cropped else 1.0,
        "interpolation": "bicubic" if data["interpolation"] == "bicubic" else "bilinear",
        "mean": _levels(data["mean"]),
        "std": _levels(data["std"]),
    }


def _transformers_preprocess(config: Any) -> tuple[list[int | None], exporting.Report]:
    """Gives the input's shape and the worker's report. Each reading of the settings is tried against the processor."""
    import transformers

    try:
        processor = transformers.AutoImageProcessor.from_pretrained(_FOLDER, trust_remote_code=False)
    except (OSError, ValueError):
        size = getattr(config, "image_size", None)
        warning = "the checkpoint does not say how to prepare pictures; set [preprocess] to what it was trained with"
        side = size if isinstance(size, int) else None
        return [1, getattr(config, "num_channels", 3), side, side], {"warnings": [warning]}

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
    if wanted.shape != square.shape:  # It keeps a picture's proportions, which a fixed shape cannot.
        return shape, {"preprocess": {"resize": "stretch", **shared}}

    edge = dict(processor.size).get("shortest_edge") or square.shape[1]
    crops = (min(square.shape[1:]) / edge, getattr(processor, "crop_pct", None) or 1)
    readings = [{"resize": "stretch", "crop": 1.0}]
    readings += [{"resize": "center-crop", "crop": min(1.0, each)} for each in crops]
    pixels = (wanted.T * shared["std"] + shared["mean"]).T

    def error(reading: Mapping[str, object]) -> float:
        ours = images.fit(picture, {"shape": shape, "layout": "nchw"}, {**shared, **reading})
        return float(np.abs(ours - pixels).mean())

    best = min(readings, key=error)
    if error(best) > _NEAR:  # With no scaling, pictures are refused until the recipe states one.
        warning = f"[preprocess] cannot do what {type(processor).__name__} does; give ready arrays as samples"
        return shape, {"warnings": [warning]}
    return shape, {"preprocess": {**best, **shared}}
