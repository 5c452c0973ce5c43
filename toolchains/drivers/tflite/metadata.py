"""Reads what a TFLite file says about its pictures, classes and task: in its metadata, and in the files attached."""

import json
import math
import zipfile
import zlib
from contextlib import suppress

from toolchains.formats.tflite.flatbuffer import Damaged, Table, root
from toolchains.formats.tflite.graph import Graph
from toolchains.samples.metadata import Metadata, literal, of_ultralytics

# The slots of tflite-support's metadata_schema.fbs.
_SUBGRAPHS, _INPUTS, _OUTPUTS, _PROCESS_UNITS, _FILES = 3, 2, 3, 4, 6
_OPTIONS_TYPE, _OPTIONS, _MEAN, _STD, _FILE_NAME, _FILE_TYPE = 0, 1, 0, 1, 0, 2
_NORMALIZATION, _LABELS = 1, (2, 3)
_OF_ULTRALYTICS = ("metadata.json", "temp_meta.txt")
_MOST_BYTES = 5_000_000


def read(path: str, graph: Graph) -> Metadata:
    found = _of_ultralytics(path) or _of_schema(path, graph)
    if not any(each.scale or each.dtype.startswith("float") for each in graph.inputs):
        found.pop("preprocess", None)  # No input takes real values, so the model scales its pixels itself.
    return found


def _attached(path: str, name: str) -> str:
    """Gives "" for a file that is missing, damaged or too large to be what it is said to be."""
    faults = (zipfile.BadZipFile, KeyError, zlib.error, EOFError, RuntimeError, OSError)
    with suppress(*faults), zipfile.ZipFile(path) as archive, archive.open(name) as file:
        data = file.read(_MOST_BYTES + 1)
        return data.decode("utf-8-sig", "replace") if len(data) <= _MOST_BYTES else ""
    return ""


def _of_ultralytics(path: str) -> Metadata:
    for text in (_attached(path, name) for name in _OF_ULTRALYTICS):
        try:
            stated = json.loads(text)
        except (ValueError, RecursionError):
            stated = literal(text)
        if isinstance(stated, dict) and stated.get("author") == "Ultralytics":
            return of_ultralytics(stated)
    return {}


def _of_schema(path: str, graph: Graph) -> Metadata:
    found = Metadata()
    with suppress(Damaged, LookupError):
        subgraph = root(graph.metadata["TFLITE_METADATA"]).tables(_SUBGRAPHS)[0]
        found |= _scaling(subgraph)
        found |= _classes(path, graph, subgraph)
    return found


def _scaling(subgraph: Table) -> Metadata:
    """One `[preprocess]` serves all inputs, so those that state a scaling must agree."""
    stated = set()
    for tensor in subgraph.tables(_INPUTS):
        for unit in tensor.tables(_PROCESS_UNITS):
            if unit.number(_OPTIONS_TYPE, "B") == _NORMALIZATION and (options := unit.table(_OPTIONS)):
                stated.add((options.numbers(_MEAN, "f"), options.numbers(_STD, "f")))
    mean, std = stated.pop() if len(stated) == 1 else ((), ())
    if not (mean and std and all(std) and math.isfinite(sum(mean + std))):
        return {}
    scaling = {"mean": mean, "std": std}
    return {"preprocess": {key: [float(f"{each:.7g}") for each in values] for key, values in scaling.items()}}


def _classes(path: str, graph: Graph, subgraph: Table) -> Metadata:
    """A model has one list of names, so outputs with different lists give none. Further files are translations."""
    names = set()
    for tensor in subgraph.tables(_OUTPUTS):
        files = [each for each in tensor.tables(_FILES) if each.number(_FILE_TYPE, "b") in _LABELS]
        names |= {each.text(_FILE_NAME) for each in files[:1]}
    labels = _attached(path, names.pop()).rstrip().splitlines() if len(names) == 1 else []
    sizes = [size for size in graph.outputs[0].shape if size != 1] if len(graph.outputs) == 1 else []
    task = {1: "classification", 3: "segmentation"}.get(len(sizes)) if sizes[-1:] == [len(labels)] else None
    return {"labels": labels, "task": task}
