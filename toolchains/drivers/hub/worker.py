"""Loads a timm or Transformers checkpoint, exports it, and says in the terms of [preprocess] how it takes pictures."""

import inspect
import json
import re
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from toolchains.drivers.hub import whisper
from toolchains.errors import Mistake, brief
from toolchains.samples import images
from toolchains.shapes import Declared, fix_shapes
from toolchains.steps.torch import exporting

Shapes = Mapping[str, Sequence[int]]
_FOLDER = "checkpoint"
_TOKENS = (1, 128)
_SOUND_SHAPES: dict[str, list[int | None]] = {"input_values": [1, None], "input_features": [1, None, None]}
_TASKS = {
    **{f"For{kind}Classification": "classification" for kind in ("Image", "Sequence", "Audio")},
    "ForSemanticSegmentation": "segmentation",
}
"""The task of a Transformers model, by the name of its class."""
_BY_FUNCTION = "build the model in a function, and name that with python in [source]"
_NEAR = 4
"""The mean difference in grey levels that is allowed, since rounding moves a crop by part of a pixel."""


class Network(NamedTuple):
    module: Any
    inputs: Declared
    report: exporting.Report

    @property
    def takes_text(self) -> bool:
        return "input_ids" in self.inputs


def _config() -> dict[str, Any]:
    exporting.set_up()
    try:
        return dict(json.loads(Path(_FOLDER, "config.json").read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise Mistake(f"the checkpoint has no readable config.json: {brief(error)}\nFix: {_BY_FUNCTION}") from None


def _is_timm(config: Mapping[str, Any]) -> bool:
    return bool(config.get("model_type", "timm_wrapper") == "timm_wrapper")


def describe() -> dict[str, object]:
    config = _config()
    if config.get("model_type") == "whisper":
        return {"part": "encoder"}
    network = _from_timm() if _is_timm(config) else _from_transformers(_load())
    dtype = "int32" if network.takes_text else "float32"
    return {
        **network.report,
        "inputs": [{"name": name, "shape": shape, "dtype": dtype} for name, shape in network.inputs.items()],
        "usual_shapes": dict.fromkeys(network.inputs, _TOKENS) if network.takes_text else {},
        "part": "encoder" if not _is_timm(config) and _writes_text(network.module) else None,
    }


def export(shapes: Shapes, opset: int | None, part: str | None, max_tokens: int | None) -> exporting.Report:
    config = _config()
    if max_tokens and part != "decoder":
        raise Mistake('max_tokens is for part = "decoder".\nFix: remove it')
    if config.get("model_type") == "whisper":
        return whisper.export(_FOLDER, shapes, opset, part, max_tokens)
    if _is_timm(config) and part:
        raise Mistake("the model has no encoder or decoder.\nFix: remove part from [export]")
    network = _from_timm() if _is_timm(config) else _from_transformers(_part_of(_load(), part))
    declared, dtype = network.inputs, torch.float32
    if network.takes_text:  # One shape serves all its inputs, and few NPUs have int64.
        declared, dtype = dict.fromkeys(declared, next(iter(shapes.values()), _TOKENS)), torch.int32
    inputs = {name: exporting.probe(shape, dtype) for name, shape in fix_shapes(declared, shapes, True).items()}
    if "attention_mask" in inputs:
        inputs["attention_mask"][:, 0] = 1
    exporting.export(network.module, inputs, opset, by_keyword=not _is_timm(config))
    return network.report


def _unloadable(library: Any, error: Exception) -> Mistake:
    traceback.print_exc()
    return Mistake(
        f"{library.__name__} {library.__version__} cannot load the checkpoint: {brief(error)}\n"
        f"Fix: a repository's own code is never run. If the model needs that, {_BY_FUNCTION}"
    )


def _from_timm() -> Network:
    import timm

    try:
        model = timm.create_model(f"local-dir:{_FOLDER}", pretrained=True, exportable=True).eval()
    except Exception as error:
        raise _unloadable(timm, error) from None
    data = timm.data.resolve_model_data_config(model)
    names = model.pretrained_cfg.get("label_names")
    report = exporting.Report(
        preprocess=_timm_preprocess(data),
        labels=list(map(str, names)) if isinstance(names, list) else _imagenet_names(model),
        task="classification" if model.num_classes else "embedding",
    )
    return Network(timm.utils.reparameterize_model(model), {"input": [1, *data["input_size"]]}, report)


def _imagenet_names(model: Any) -> list[str]:
    """timm's own checkpoints name no classes, since the library has ImageNet's. Their tags say what they learnt."""
    import timm

    subset = timm.data.infer_imagenet_subset(model)
    if not subset or not re.search(r"in(1|12|21|22)k", model.pretrained_cfg.get("tag") or ""):
        return []
    return list(timm.data.ImageNetInfo(subset).label_descriptions())


def _load() -> Any:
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
    return model.eval()


def _writes_text(model: Any) -> bool:
    return bool(model.config.is_encoder_decoder and model.can_generate())


def _part_of(model: Any, part: str | None) -> Any:
    writes = _writes_text(model)
    if part == "decoder" or bool(part) != writes:
        fix = 'set part = "encoder" in [export]' if writes else "remove part from [export]"
        raise Mistake(f"of a model that writes text with a decoder, only Whisper can be exported whole.\nFix: {fix}")
    return model.get_encoder() if part else model


def _from_transformers(model: Any) -> Network:
    main, takes, report = model.main_input_name, inspect.signature(model.forward).parameters, exporting.Report()
    declared = {main: _SOUND_SHAPES.get(main)}
    if main == "pixel_values":
        declared[main], report = _transformers_preprocess(model.config)
    elif main == "input_ids":
        has_types = getattr(model.config, "type_vocab_size", 0) > 1
        names = (main, "attention_mask", *["token_type_ids"] * has_types)
        declared = {name: [1, None] for name in names if name in takes}
    labels = [str(name) for _, name in sorted((model.config.id2label or {}).items())]
    report["labels"] = [] if labels[:1] == ["LABEL_0"] else labels  # Every model has such labels by default.
    report["task"] = next((task for ending, task in _TASKS.items() if ending in type(model).__name__), None)
    return Network(model, declared, report)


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
