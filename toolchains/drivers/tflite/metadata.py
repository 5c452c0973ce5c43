"""How a TFLite file's own metadata says to prepare its pictures, as keys of `[preprocess]`."""

from __future__ import annotations

import math
import re
import zipfile
from contextlib import suppress
from typing import Any

from toolchains.formats.tflite.flatbuffer import Damaged, root
from toolchains.formats.tflite.graph import Graph
from toolchains.samples.metadata import of_ultralytics

# The slots of tflite-support's metadata_schema.fbs.
_SUBGRAPHS, _INPUTS, _PROCESS_UNITS, _OPTIONS_TYPE, _OPTIONS, _MEAN, _STD = 3, 2, 4, 0, 1, 0, 1
_NORMALIZATION = 1
_OF_ULTRALYTICS = ("metadata.json", "temp_meta.txt")


def preprocess(path: str, graph: Graph) -> dict[str, Any]:
    """Empty if it does not say, or if no input takes real values."""
    if not any(each.scale or each.dtype.startswith("float") for each in graph.inputs):
        return {}
    return _of_attachment(path) or _of_normalization(graph)


def _of_attachment(path: str) -> dict[str, Any]:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as attached:
        for name in set(_OF_ULTRALYTICS).intersection(attached.namelist()):
            with attached.open(name) as file:
                stated = dict(re.findall(rb"""["'](author|task)["']: ["'](\w+)""", file.read(10_000)))
            if stated.get(b"author") == b"Ultralytics":
                return of_ultralytics(stated.get(b"task", b"").decode())
    return {}


def _of_normalization(graph: Graph) -> dict[str, Any]:
    """One `[preprocess]` serves all inputs, so those that state a scaling must agree."""
    stated = set()
    with suppress(Damaged, LookupError):
        for tensor in root(graph.metadata["TFLITE_METADATA"]).tables(_SUBGRAPHS)[0].tables(_INPUTS):
            units = (
                each for each in tensor.tables(_PROCESS_UNITS) if each.number(_OPTIONS_TYPE, "B") == _NORMALIZATION
            )
            for options in filter(None, (each.table(_OPTIONS) for each in units)):
                stated.add((options.numbers(_MEAN, "f"), options.numbers(_STD, "f")))
    mean, std = stated.pop() if len(stated) == 1 else ((), ())
    if not (mean and std and all(std) and math.isfinite(sum(mean + std))):
        return {}
    return {key: [float(f"{each:.7g}") for each in values] for key, values in (("mean", mean), ("std", std))}
