"""Tells whether the user has named a path, a hub repository or a URL, and names the recipe after it."""

import json
import os
import posixpath
import re
from pathlib import Path

from pydantic import ValidationError

from buildsys.project import plan
from buildsys.project.documents import Layers
from buildsys.project.problems import Problems
from buildsys.project.sources import Source, origin_of
from toolchains.driver import Origin
from toolchains.errors import Mistake
from toolchains.formats.kinds import ARCHIVE, suffix_by_name
from toolchains.registry import exporter_for
from toolchains.steps.fetch import name_in

_ON_THE_HUB = re.compile(r"hf://.*|https://(huggingface|hf)\.co/[^/]+/[^/?#]+(/|/(blob|resolve|tree)/main(/.*)?)?")
_WEIGHTS = (".pth", ".safetensors", ".ckpt", ".pb")


def from_root(root: Path, path: str) -> str:
    absolute = Path(os.path.abspath(path))
    written = absolute.relative_to(root).as_posix() if absolute.is_relative_to(root) else os.path.normpath(path)
    try:
        written.encode()
    except UnicodeEncodeError:
        raise Mistake(f"a recipe cannot hold the name {json.dumps(path)}: it is not UTF-8.\nFix: rename it") from None
    return written


def _kind(root: Path, model: str) -> str:
    """A mistyped path is told from a repository by its first folder being here, or by its suffix."""
    if os.path.lexists(root / model):
        return "path"
    if "://" in model:
        return "hub" if _ON_THE_HUB.fullmatch(model) else "url"
    if not (parts := re.fullmatch(r"(\w[\w.-]*)/(\w[\w.-]*)(/.*)?", model)):
        return "path"
    is_file = exporter_for(suffix := suffix_by_name(parts[2])) or suffix in _WEIGHTS
    return "path" if is_file or (root / parts[1]).exists() else "hub"


def keys_for(root: Path, model: str, file: str | None) -> dict[str, str]:
    """Gives the keys of [source]."""
    kind = _kind(root, model)
    keys = {kind: from_root(root, model) if kind == "path" else model} | ({"file": file} if file else {})
    if file and kind == "path" and suffix_by_name(model) != ARCHIVE:
        raise Mistake(f"{model} is not an archive.\nFix: leave --file out")
    try:
        return Source.model_validate(keys).model_dump(exclude_unset=True)
    except ValidationError as failure:
        error = failure.errors()[0]
        raise Mistake(f"the model's {error['loc'][0]} {error['msg'].removeprefix('Value error, ')}") from None


def origin_for(keys: dict[str, str]) -> Origin:
    origin = origin_of(Source.model_validate(keys), Layers(()), Problems())
    assert origin
    return origin


def recipe_name(origin: Origin) -> str:
    """A file in a repository is mostly called model.onnx, so the repository's name says more."""
    if origin.kind == "hub":
        stem = posixpath.basename(origin.name)
    else:
        stem = Path(origin.member or (name_in(origin.name) if origin.kind == "url" else origin.name)).stem
    name = re.sub(r"[^\w.-]+", "-", stem).strip("_.-") or "model"
    return f"{name}-model" if plan.name_fault(name) else name
