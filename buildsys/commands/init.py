"""`modelmake init` writes a project's files, with a first recipe that is filled in from the model."""

import codecs
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from buildsys.build.sources import describe_source
from buildsys.console.terminal import Terminal
from buildsys.project import plan
from buildsys.project.layout import BUILD, FOLDER
from buildsys.project.preflight import source_fault
from buildsys.project.problems import Problems
from buildsys.project.recipe import Preprocess
from buildsys.project.sources import unknown_kind
from buildsys.project.targets import Targets
from toolchains.errors import Mistake
from toolchains.formats.kinds import suffix_on_disk
from toolchains.registry import exporter_for
from toolchains.samples.layout import image_layout
from toolchains.shapes import shapes_line
from toolchains.steps.samples import USUAL_SCALINGS
from toolchains.vendor import first_targets

Description = Mapping[str, Any]
"""What a driver's `describe` says of a source, or of one of its tensors."""

_DODO = "from buildsys.dodo import *  # noqa: F403\n"
_CALIBRATION = "data/calibration"
_VALIDATE = [
    "[validate]  # default limits fail a ruined model; set your own for a good one",
    '# files = "data/holdout"  # without it, a fifth of the calibration samples is held out',
    "# min_top1_agreement = 0.95",
    "# max_cpu_ops = 0",
]
_SPLIT = ["[export]", "split_outputs = true  # boxes and scores cannot share a scale; or normalize_boxes = true"]


def run(model: str | None, target: Sequence[str] | None, samples: str | None, mean: str | None, std: str | None) -> str:
    scaling = {key: _numbers(key, text) for key, text in {"mean": mean, "std": std}.items() if text is not None}
    root, problems = Path.cwd(), Problems()
    project = plan.load_without_recipes(root, problems)
    targets = Targets(root, problems)
    for name in target or ():
        if fault := targets.fault(name):
            raise Mistake(fault)
    chosen = list(
        filter(None, map(targets.get, target or [name for name in first_targets() if not targets.fault(name)]))
    )
    problems.raise_any()

    source = _from_root(root, model) if model else "models/model.onnx"
    file = f"recipes/{_recipe_name(source)}.toml"
    if taken := next((root / "recipes").rglob(Path(file).name), None):
        raise Mistake(f"{taken.relative_to(root)} exists already.\nFix: edit it, or move it away first")
    described = _describe(project, source) if model else {}
    # A quantized source cannot change its precision, so it goes only to targets that have it.
    precision = described.get("precision", "fp32")
    precision = "int8" if precision in ("fp32", "fp16") else precision
    names = [each.name for each in chosen if target or precision in each.profile.precisions]
    files = _from_root(root, samples) if samples else _CALIBRATION
    text = _recipe_text(names, precision, source, files, described, scaling)

    lines = _write(root, {file: text, "dodo.py": _DODO})
    lines.append(_ignore_outputs(root / ".gitignore"))
    if "buildsys" not in (root / "dodo.py").read_text(errors="replace"):
        lines.append(f"add this line to your dodo.py: {_DODO.partition('  #')[0]}")
    steps = [] if model else [f"set path in [source] of {file}"]
    if not samples:
        (root / _CALIBRATION).mkdir(parents=True, exist_ok=True)
        steps.append(f"put typical inputs (images, .npy or .npz) in {_CALIBRATION}, or set files in [calibration]")
    if _UNSTATED in text:
        steps.append(f"for pictures, set mean and std in [preprocess] of {file} to what the model was trained with")
    steps += [f"check the tables of {file}", "run doit"]
    return "\n".join([*lines, "", "Next:", *(f"  {number}. {step}" for number, step in enumerate(steps, 1))])


def _numbers(key: str, text: str) -> list[float]:
    try:
        values = [float(each) for each in text.strip("[] ").split(",")]
        if len(values) in (1, 3):
            return list(dict(Preprocess.model_validate({key: values}))[key])
    except ValueError:
        pass
    raise Mistake(f'--{key} cannot be "{text}".\nFix: give one number, or three as in 58.4,57.1,57.4. std cannot be 0')


def _from_root(root: Path, path: str) -> str:
    absolute = Path(os.path.abspath(path))
    written = absolute.relative_to(root).as_posix() if absolute.is_relative_to(root) else os.path.normpath(path)
    try:
        written.encode()
    except UnicodeEncodeError:
        raise Mistake(f"a recipe cannot hold the name {json.dumps(path)}: it is not UTF-8.\nFix: rename it") from None
    return written


def _recipe_name(source: str) -> str:
    name = re.sub(r"[^\w.-]+", "-", Path(source).stem).strip("_.-") or "model"
    return f"{name}-model" if plan.name_fault(name) else name


def _describe(project: plan.Plan, source: str) -> Description:
    if fault := source_fault(project, source):
        raise Mistake(f"{source} {fault}")
    exporter = exporter_for(suffix_on_disk(project.root / source))
    if not exporter:
        raise Mistake(f"{source} {unknown_kind(project.root, source)}")
    with closing(Terminal(sys.stderr, sys.stderr)) as terminal:
        return describe_source(project, source, exporter, terminal)


def _ignore_outputs(file: Path) -> str:
    """Both folders may hold samples and models, which must not be committed by accident."""
    wanted = {BUILD: f"/{BUILD}/", FOLDER: f"{FOLDER}/"}
    if not file.exists():
        file.write_text("\n".join([*wanted.values(), "/.venv/", "__pycache__/", ""]), encoding="utf-8")
        return f"wrote {file.name}"
    before = file.read_bytes()  # Git reads bytes too, and skips this mark
    present = {line.rstrip().strip(b"/") for line in before.removeprefix(codecs.BOM_UTF8).splitlines()}
    if not (lacking := [line for name, line in wanted.items() if name.encode() not in present]):
        return f"kept {file.name}"
    ending = "\r\n" if b"\r\n" in before else "\n"
    with file.open("ab") as appending:
        appending.write(ending.join([*[""] * (before[-1:] not in (b"", b"\n")), *lacking, ""]).encode())
    return f"added {' and '.join(lacking)} to {file.name}"


def _write(root: Path, files: Mapping[str, str]) -> list[str]:
    lines = []
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with (root / name).open("x", encoding="utf-8") as file:
                file.write(text)
            lines.append(f"wrote {name}")
        except FileExistsError:
            lines.append(f"kept {name}")
    return lines


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


_PREPROCESS = "[preprocess]  # for images and uint8 arrays: (pixel - mean) / std"
_RESIZE = 'resize = "stretch"  # or "letterbox", "center-crop"'
_UNSTATED = "# The model does not record its scaling."


def _recipe_text(
    targets: Sequence[str],
    precision: str,
    source: str,
    samples: str,
    model: Description,
    scaling: Mapping[str, Sequence[float]],
) -> str:
    """`model` is what the source's driver says of it, and `scaling` is what the user gave. Both may be empty."""
    inputs, outputs = model.get("inputs", ()), model.get("outputs", ())
    tables = [
        [
            f"targets = {_quoted(list(targets))}  # `modelmake targets` lists the others",
            f'precision = "{precision}"',
        ],
        ["[source]", f"path = {_quoted(source)}", *_comments("input", inputs), *_comments("output", outputs)],
        [*_export(inputs), *_SPLIT * model.get("joins_boxes", False)],
        _stated_preprocess(model, scaling) or _own_preprocess(model) or list(_preprocess(inputs)),
        ["[calibration]", f"files = {_quoted(samples)}  # a folder, a glob or a file", "limit = 200"],
        _VALIDATE,
    ]
    return "\n\n".join("\n".join(lines) for lines in tables if lines) + "\n"


def _comments(side: str, tensors: Sequence[Description]) -> Iterator[str]:
    for tensor in tensors:
        shape = ", ".join(str(size or "?") for size in tensor["shape"] or ())
        yield f"# {side} {_quoted(tensor['name'])}: {tensor.get('dtype', '')} [{shape}]".replace(":  [", ": [")


def _export(inputs: Sequence[Description]) -> Iterator[str]:
    dynamic = {each["name"]: each["shape"] for each in inputs if each["shape"] is None or None in each["shape"]}
    if dynamic:
        yield "[export]"
        if any(shape is None or None in shape[1:] for shape in dynamic.values()):
            yield f"# {shapes_line(dynamic)}  # needed: write your sizes for N"
        else:
            yield shapes_line(dynamic)


def _stated_preprocess(model: Description, scaling: Mapping[str, Sequence[float]]) -> list[str]:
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


def _own_preprocess(model: Description) -> list[str]:
    """The build reads it from the model, so the recipe need not repeat it."""
    if own := model.get("preprocess"):
        keys = ", ".join(f"{key} = {_quoted(value)}" for key, value in own.items())
        return [f"# The model says how to prepare its pictures: {keys}"]
    return ["# The checkpoint says how to prepare its inputs."] * model.get("knows_preprocess", False)


def _preprocess(inputs: Sequence[Description]) -> Iterator[str]:
    shapes = [[size or (224 if axis else 1) for axis, size in enumerate(each["shape"] or ())] for each in inputs]
    if inputs and not any(image_layout(shape, None, "nhwc") for shape in shapes):  # The other order counts too.
        return
    yield from (_PREPROCESS, _RESIZE)
    first: Description = inputs[0] if inputs else {"scale": None, "dtype": "float32"}
    if first["scale"] and first["dtype"] in ("int8", "uint8"):
        yield "# These map 0..255 onto the input's quantized range."
        yield f"mean = {first['zero_point'] + 128 * (first['dtype'] == 'int8')}"
        yield f"std = {1 / first['scale']:.6g}"
    elif "float" in first["dtype"]:
        yield f"{_UNSTATED} Pictures need mean and std as in its training, such as one of:"
        for keys, meaning in USUAL_SCALINGS:
            yield from (f"# {meaning}:", *(f"# {line}" for line in keys.replace(", std", "\nstd").split("\n")))
