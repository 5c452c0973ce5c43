"""The text of a project's first recipe."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from toolchains.samples.layout import image_layout
from toolchains.shapes import shapes_line
from toolchains.steps.samples import USUAL_SCALINGS

_NCHW = (".onnx", ".pt", ".pt2", ".pth", ".torchscript")
_VALIDATE = [
    "[validate]  # default limits fail a ruined model; set your own for a good one",
    '# files = "data/holdout"  # without it, a fifth of the calibration samples is held out',
    "# min_top1_agreement = 0.95",
    "# max_cpu_ops = 0",
]
_SPLIT = ["[export]", "split_outputs = true  # boxes and scores cannot share a scale; or normalize_boxes = true"]


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


_PREPROCESS = "[preprocess]  # for images and uint8 arrays: (pixel - mean) / std"
_RESIZE = 'resize = "stretch"  # or "letterbox", "center-crop"'
UNSTATED = "# The model does not record its scaling."


def recipe_text(
    targets: Sequence[str],
    precision: str,
    source: str,
    samples: str,
    model: Mapping[str, Any],
    scaling: Mapping[str, Sequence[float]],
) -> str:
    """`model` is what the source's driver tells of it, and `scaling` what the user has. Both may be empty."""
    inputs, outputs = model.get("inputs", ()), model.get("outputs", ())
    tables = [
        [
            f"targets = {_quoted(list(targets))}  # `modelmake targets` lists the others",
            f'precision = "{precision}"',
        ],
        ["[source]", f"path = {_quoted(source)}", *_comments("input", inputs), *_comments("output", outputs)],
        [*_export(inputs), *_SPLIT * model.get("joins_boxes", False)],
        _stated_preprocess(model, scaling)
        or _own_preprocess(model)
        or list(_preprocess(inputs, "nchw" if source.lower().endswith(_NCHW) else "nhwc")),
        ["[calibration]", f"files = {_quoted(samples)}  # a folder, a glob or a file", "limit = 200"],
        _VALIDATE,
    ]
    return "\n\n".join("\n".join(lines) for lines in tables if lines) + "\n"


def _comments(side: str, tensors: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for tensor in tensors:
        shape = ", ".join(str(size or "?") for size in tensor["shape"] or ())
        yield f"# {side} {_quoted(tensor['name'])}: {tensor.get('dtype', '')} [{shape}]".replace(":  [", ": [")


def _export(inputs: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    dynamic = {each["name"]: each["shape"] for each in inputs if each["shape"] is None or None in each["shape"]}
    if dynamic:
        yield "[export]"
        if any(shape is None or None in shape[1:] for shape in dynamic.values()):
            yield f"# {shapes_line(dynamic)}  # needed: write your sizes for N"
        else:
            yield shapes_line(dynamic)


def _stated_preprocess(model: Mapping[str, Any], scaling: Mapping[str, Sequence[float]]) -> list[str]:
    if not scaling:
        return []
    own = {key: _quoted(each) for key, each in model.get("preprocess", {}).items() if key not in ("mean", "std")}
    numbers = {
        key: ", ".join(f"{each:.10g}" for each in values)
        for key, values in ({"mean": [0], "std": [1]} | dict(scaling)).items()
    }
    keys = own | {key: f"[{text}]" if "," in text else text for key, text in numbers.items()}
    resize = [] if "resize" in own or model.get("knows_preprocess") else [_RESIZE]
    return [_PREPROCESS, *resize, *(f"{key} = {text}" for key, text in keys.items())]


def _own_preprocess(model: Mapping[str, Any]) -> list[str]:
    """The build reads it from the model, so the recipe need not repeat it."""
    if own := model.get("preprocess"):
        keys = ", ".join(f"{key} = {_quoted(value)}" for key, value in own.items())
        return [f"# The model says how to prepare its pictures: {keys}"]
    return ["# The checkpoint says how to prepare its inputs."] * model.get("knows_preprocess", False)


def _preprocess(inputs: Sequence[Mapping[str, Any]], usual: str) -> Iterator[str]:
    shapes = [[size or (224 if axis else 1) for axis, size in enumerate(each["shape"] or ())] for each in inputs]
    if inputs and not any(image_layout(shape, None, usual) for shape in shapes):
        return
    yield from (_PREPROCESS, _RESIZE)
    first: Mapping[str, Any] = inputs[0] if inputs else {"scale": None, "dtype": "float32"}
    if first["scale"] and first["dtype"] in ("int8", "uint8"):
        yield "# These map 0..255 onto the input's quantized range."
        yield f"mean = {first['zero_point'] + 128 * (first['dtype'] == 'int8')}"
        yield f"std = {1 / first['scale']:.6g}"
    elif "float" in first["dtype"]:
        yield f"{UNSTATED} Pictures need mean and std as in its training, such as one of:"
        for keys, meaning in USUAL_SCALINGS:
            yield from (f"# {meaning}:", *(f"# {line}" for line in keys.replace(", std", "\nstd").split("\n")))
