from __future__ import annotations

import inspect
import json
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from toolchains.drivers.hub import pictures, whisper
from toolchains.errors import Mistake, brief
from toolchains.shapes import fix_shapes
from toolchains.steps.torch import exporting

Shapes = Mapping[str, Sequence[int]]
_FOLDER = "checkpoint"
_TOKENS = 128
_BY_FUNCTION = "build the model in a function, and name that with python in [source]"


def export(shapes: Shapes, opset: int | None, part: str | None, max_tokens: int | None) -> dict[str, Any]:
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


def _from_timm(shapes: Shapes, opset: int | None) -> dict[str, Any]:
    import timm

    try:
        model = timm.create_model(f"local-dir:{_FOLDER}", pretrained=True, exportable=True).eval()
    except Exception as error:
        raise _unloadable(timm, error) from None
    data = timm.data.resolve_model_data_config(model)
    shape = fix_shapes({"input": [1, *data["input_size"]]}, shapes, fix_batch=True)["input"]
    exporting.export(timm.utils.reparameterize_model(model), {"input": exporting.probe(shape)}, opset)
    names = model.pretrained_cfg.get("label_names")
    return {"preprocess": pictures.of_timm(data), "labels": list(map(str, names)) if isinstance(names, list) else []}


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


def _from_transformers(shapes: Shapes, opset: int | None, part: str | None) -> dict[str, Any]:
    model, report = _load(part), dict[str, Any]()
    main, takes = model.main_input_name, inspect.signature(model.forward).parameters
    declared: dict[str, Any] = {main: {"input_values": [1, None], "input_features": [1, None, None]}.get(main)}
    if main == "pixel_values":
        declared[main], report = pictures.of_transformers(_FOLDER, model.config)
    elif main == "input_ids":
        tokens = next(iter(shapes.values()), [1, _TOKENS])
        has_types = getattr(model.config, "type_vocab_size", 0) > 1
        names = (main, "attention_mask", *["token_type_ids"] * has_types)
        declared = {name: list(tokens) for name in names if name in takes}
    dtype = torch.int32 if main == "input_ids" else torch.float32  # few NPUs have int64
    inputs = {name: exporting.probe(shape, dtype) for name, shape in fix_shapes(declared, shapes, True).items()}
    if "attention_mask" in inputs:
        inputs["attention_mask"][:, 0] = 1
    exporting.export(model, inputs, opset, by_keyword=True)
    labels = [str(name) for _, name in sorted((model.config.id2label or {}).items())]
    return report | {"labels": [] if labels[:1] == ["LABEL_0"] else labels}  # which every model has by default
