"""The end of every export to ONNX: gathers external data, fixes shapes, edits the graph, and checks that it runs."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from toolchains.action import Action, File, Folder, Input, Worker
from toolchains.driver import Job, Model, Original
from toolchains.errors import Mistake
from toolchains.options import AnyCase, ShapeOptions
from toolchains.steps import samples
from toolchains.steps.onnx import ENVIRONMENT, model_from, within_opsets

_WORKER = f"{__name__}.worker"


class OnnxOptions(ShapeOptions):
    inputs: list[str] = Field([], description="Tensors at which to cut the graph, and start it.")
    outputs: list[str] = Field([], description="Tensors at which to cut the graph, and end it.")
    split_outputs: bool = Field(
        False, description="Take apart a final concatenation, so that each part has its own scale."
    )
    normalize_boxes: bool = Field(False, description="Divide a YOLO head's boxes and keypoints by the picture's size.")
    input_layout: Annotated[Literal["nchw", "nhwc"], AnyCase] | None = Field(
        None, description="The order of axes in which the deliverable takes pictures."
    )
    opset: int | None = Field(None, ge=7, description="Convert it to this opset.")


def describe(job: Job, source: Model) -> Mapping[str, Any]:
    return job.run(Action("read", ENVIRONMENT, Worker(_WORKER, "describe"), {"source.onnx": source.file})).data


def _external_data(job: Job, source: Model, locations: Sequence[str]) -> dict[str, Input]:
    if not locations:
        return {}
    if beside := source.original.beside:
        return {"external": beside(job, locations)}
    if not isinstance(source.file, File):
        raise Mistake(
            f"the model keeps its weights in {locations[0]}, which did not come with it.\n"
            "Fix: export it as one file, or name an archive that holds both"
        )
    folder = posixpath.dirname(source.file.path)
    files = tuple((location, posixpath.join(folder, location)) for location in locations)
    for _, path in files:
        if not (job.variant.root / path).is_file():
            raise Mistake(
                f"{source.file.path} keeps its weights in {path}, which is missing.\n"
                "Fix: copy that file along with the model"
            )
    return {"external": Folder(files, "external data")}


def after_cuts(metadata: Mapping[str, Any], options: OnnxOptions) -> dict[str, Any]:
    """Behind a cut the inputs are no longer pictures, and before one the outputs are not yet those of the task."""
    lost = {"preprocess": options.inputs, "task": options.outputs}
    return {key: value for key, value in metadata.items() if not lost.get(key)}


def export(job: Job, source: Model, options: OnnxOptions) -> Model:
    described = describe(job, source)
    inputs = {"source.onnx": source.file, **_external_data(job, source, described["external_files"])}
    settings = options.model_dump(include=OnnxOptions.model_fields.keys() - {"timeout", "opset"})
    if options.input_layout:
        settings["source_layout"] = job.variant.preprocess["layout"]
    result = job.run(Action("export", ENVIRONMENT, Worker(_WORKER, "export"), inputs, ("result.onnx",), settings))
    original = Original(assembly=tuple(result.data["assembly"]), cut=result.data["cut"])
    model = replace(model_from(result, source), original=original, fixed_inputs=result.data["fixed_inputs"])
    model = samples.with_metadata(job, model, after_cuts(described, options))
    return within_opsets(job, model, options.opset, options.opset) if options.opset else model
