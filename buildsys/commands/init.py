"""`modelmake init`"""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from buildsys.commands.starter import recipe_text
from buildsys.console.terminal import Terminal
from buildsys.engine.describe import describe_source
from buildsys.project import plan
from buildsys.project.preflight import source_fault
from buildsys.project.problems import Problems
from buildsys.project.sources import unknown_kind
from buildsys.project.targets import Targets
from toolchains.driver import exporter_for
from toolchains.errors import Mistake
from toolchains.kinds import suffix_on_disk

_DODO = "from buildsys.dodo import *  # noqa: F403\n"
_CALIBRATION = "data/calibration"


def run(model: str | None, target: Sequence[str] | None, samples: str | None) -> str:
    root, problems = Path.cwd(), Problems()
    project = plan.load_without_recipes(root, problems)
    targets = Targets(root, problems)
    for name in target or ():
        if fault := targets.fault(name):
            raise Mistake(fault)
    chosen = list(filter(None, map(targets.get, target or ("cpu", "imx93"))))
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
    text = recipe_text(names, precision, source, files, described)

    lines = _write(root, {file: text, "dodo.py": _DODO, ".gitignore": "/build/\n/.venv/\n__pycache__/\n"})
    if "buildsys" not in (root / "dodo.py").read_text(errors="replace"):
        lines.append(f"add this line to your dodo.py: {_DODO.partition('  #')[0]}")
    steps = [] if model else [f"set path in [source] of {file}"]
    if not samples:
        (root / _CALIBRATION).mkdir(parents=True, exist_ok=True)
        steps.append(f"put typical inputs (images, .npy or .npz) in {_CALIBRATION}, or set files in [calibration]")
    steps += [f"check [preprocess] and the other tables of {file}", "run doit"]
    return "\n".join([*lines, "", "Next:", *(f"  {number}. {step}" for number, step in enumerate(steps, 1))])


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


def _describe(project: plan.Plan, source: str) -> Mapping[str, Any]:
    if fault := source_fault(project, source):
        raise Mistake(f"{source} {fault}")
    exporter = exporter_for(suffix_on_disk(project.root / source))
    if not exporter:
        raise Mistake(f"{source} {unknown_kind(project.root, source)}")
    with closing(Terminal(sys.stderr, sys.stderr)) as terminal:
        return describe_source(project, source, exporter, terminal)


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
