"""Writes a package's programs and README. Users' text reaches them only through the filters `py`, `sh` and `code`."""

import pprint
import re
import shlex
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from toolchains.launch import pipeline
from toolchains.launch.excerpts import excerpt
from toolchains.launch.package_spec import PackageSpec
from toolchains.samples.layout import image_size

NAMES = ("run.py", "check.py", "benchmark.py", "benchmark.sh", "pipeline.sh", "README.md")


def _python(value: Any) -> str:
    if isinstance(value, list) and value:
        lines = (pprint.pformat(each, width=112, sort_dicts=False, compact=True) for each in value)
        return "[\n" + "".join("    " + each.replace("\n", "\n    ") + ",\n" for each in lines) + "]"
    return pprint.pformat(value, width=104, sort_dicts=False) if isinstance(value, dict) else repr(value)


def _code(text: Any) -> str:
    """Makes a span of code in Markdown, which may stand in a table."""
    plain = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text)).replace("|", "\\|")
    ticks = "`" * (1 + max(map(len, re.findall("`+", plain)), default=0))
    return f"{ticks} {plain} {ticks}" if "`" in plain else f"`{plain}`"


def _resized(tensor: Mapping[str, Any], preprocess: Mapping[str, Any]) -> str:
    """Says what `toolchains.samples.images.fit` does, for someone who must do it in another language."""
    height, width, channels = image_size(tensor["source_shape"], tensor["layout"])
    size, read = f"{width} x {height}", f"read as {preprocess['color'].upper() if channels == 3 else 'grey'}"
    if preprocess["resize"] == "letterbox":
        border = f"centred between borders of the value {preprocess['pad']}"
        return f"{read}, resized in proportion to fit within {size} (bilinear, as in OpenCV), and {border}"
    how = f"({preprocess['interpolation']}, as in Pillow)"
    if preprocess["resize"] == "center-crop":
        covered = f"{int(width / preprocess['crop'])} x {int(height / preprocess['crop'])}"
        return f"{read}, resized in proportion until it just covers {covered} {how}, and cut to its central {size}"
    return f"{read}, and stretched to {size} {how}"


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals |= {"excerpt": excerpt}
    templates.filters |= {
        "py": _python,
        "sh": shlex.quote,
        "code": _code,
        "resized": _resized,
        "dimensions": pipeline.dimensions,
        "flat": lambda values: np.squeeze(values).tolist(),
        "picked": lambda options, *keys: {key: str(options[key]) for key in keys if key in options},
    }
    return templates


@cache
def _template(text: str) -> jinja2.Template:
    return _templates().from_string(text)


def _wanted(spec: PackageSpec, has_nnstreamer: bool) -> list[str]:
    runner, known = spec.runner, bool(spec.sample)
    wanted = {
        "run.py": known,
        "benchmark.py": known and runner.python and runner.python_is_timed and spec.launch.python,
        "benchmark.sh": runner.program and (known or not runner.needs_inputs),
        "pipeline.sh": known and has_nnstreamer and not pipeline.obstacle(spec),
    }
    return [name for name in NAMES if wanted.get(name, True)]


def programs(spec: PackageSpec, checksums: Mapping[str, int]) -> dict[str, str]:
    """Gives the texts by file name. `checksums` are the CRC-32 of the files that the self-check vouches for."""
    runner, launch = spec.runner, spec.launch
    has_nnstreamer = bool(runner.nnstreamer) and launch.nnstreamer is not None
    names = _wanted(spec, has_nnstreamer)
    values: dict[str, Any] = {
        **vars(spec),
        **{name: getattr(spec, name) for name in ("pictures", "repeatable")},
        "delegate": spec.manifest["delegate"],
        "flags": launch.flags,
        "accelerated": launch.python,
        "checksums": dict(checksums),
        "names": names,
        "no_pipeline": has_nnstreamer and spec.sample and pipeline.obstacle(spec),
        "video": pipeline.takes_video(spec),
        # gst-launch has a syntax of its own, and tensor_filter splits a name at commas.
        "link": None if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", spec.model) else f"linked{runner.suffix}",
    }
    lines = _template(runner.arguments).render(values).strip().split("\n")
    values["arguments"] = [*lines, *map(shlex.quote, launch.flags)]
    values["saves"] = "benchmark.sh" in names and any(re.search(r"[ =]output[-\d]*\.bin$", each) for each in lines)
    values |= {key: _template(getattr(runner, key)).render(values).strip() for key in ("python", "readme")}
    if "pipeline.sh" in names:
        own = _template(runner.nnstreamer).render(values | {"model": values["link"] or spec.model}).strip().split("\n")
        more = " ".join(map(shlex.quote, (launch.nnstreamer or "").split()))
        values["needs"] = pipeline.needs(spec)
        values["chains"] = pipeline.chains(spec, " \\\n        ".join(filter(None, (*own, more))))
    return {name: _templates().get_template(f"{name}.j2").render(values) for name in names}
