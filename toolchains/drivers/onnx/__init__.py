"""Exports an ONNX file: gathers its external data, fixes its shapes, and checks that it runs."""

import posixpath
from collections.abc import Mapping
from typing import Any

from toolchains.action import Action, File, Folder, Input, Worker
from toolchains.driver import Driver, Job, Model
from toolchains.errors import Mistake
from toolchains.options import ShapeOptions
from toolchains.steps.onnx import ENVIRONMENT, MODULES, on_cpu


def _worker(function: str) -> Worker:
    return Worker(f"{__name__}.worker", function, (*MODULES, "toolchains.shapes"))


def describe(job: Job, source: Model) -> Mapping[str, Any]:
    return job.run(Action("read", ENVIRONMENT, _worker("describe"), {"source.onnx": source.file})).data


def _external_data(job: Job, source: Model) -> dict[str, Input]:
    locations = describe(job, source)["external_files"]
    if not locations:
        return {}
    if not isinstance(source.file, File):
        raise Mistake("the exported model keeps its weights in other files.\nFix: export it as one file")
    folder = posixpath.dirname(source.file.path)
    files = tuple((location, posixpath.join(folder, location)) for location in locations)
    for _, path in files:
        if not (job.variant.root / path).is_file():
            raise Mistake(
                f"{source.file.path} keeps its weights in {path}, which is missing.\n"
                "Fix: copy that file along with the model"
            )
    return {"external": Folder(files, "external data")}


def export(job: Job, source: Model, options: ShapeOptions) -> Model:
    inputs = {"source.onnx": source.file, **_external_data(job, source)}
    result = job.run(
        Action("export", ENVIRONMENT, _worker("export"), inputs, ("result.onnx",), {"shapes": options.shapes})
    )
    file, data = result.outputs["result.onnx"], result.data
    return Model(
        file,
        ".onnx",
        opaque=False,
        precision=data["precision"],
        inputs=tuple({**tensor, "axes": None} for tensor in data["inputs"]),
        outputs=tuple({**tensor, "axes": None} for tensor in data["outputs"]),
        operators=data["operators"],
        infer=on_cpu(file),
        opset=data["opset"],
        rewrites=source.rewrites,
    )


DRIVER = Driver(ShapeOptions, (ENVIRONMENT,), {"export": export}, suffixes=(".onnx",), describe=describe)
