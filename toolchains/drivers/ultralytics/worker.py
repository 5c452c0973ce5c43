"""Exports `source.pt` with Ultralytics, and checks the result against the network."""

import traceback
from collections.abc import Sequence
from typing import Any

import onnx

from toolchains.errors import Mistake, ToolFailure, brief
from toolchains.samples.metadata import Metadata, of_ultralytics
from toolchains.steps.torch import exporting

_OPSET = 17


def _load() -> Any:
    exporting.set_up()
    import ultralytics

    ultralytics.settings.update({"sync": False})
    try:
        return ultralytics.YOLO("source.pt")
    except Exception as error:
        traceback.print_exc()
        raise Mistake(
            f"source.pt is not a checkpoint that Ultralytics {ultralytics.__version__} reads: {brief(error, 200)}\n"
            "Fix: for other PyTorch weights, build the model in a function, and name that with python in [source]"
        ) from None


def _metadata(yolo: Any) -> Metadata:
    return of_ultralytics({"task": yolo.task, "names": yolo.names})


def describe() -> dict[str, object]:
    yolo = _load()
    return {**_metadata(yolo), "joins_boxes": yolo.task != "classify", "size_option": "imgsz"}


def export(imgsz: Sequence[int] | None, batch: int, simplify: bool, opset: int | None) -> Metadata:
    yolo = _load()
    size = {"imgsz": list(imgsz)} if imgsz else {}
    try:
        path = yolo.export(format="onnx", batch=batch, simplify=simplify, opset=opset or _OPSET, device="cpu", **size)
    except Exception as error:
        traceback.print_exc()
        raise ToolFailure(f"Ultralytics cannot export the model: {brief(error)}\nFix: check [export]") from None
    model = onnx.load(path)
    del model.metadata_props[:]  # They hold the time of the export.
    onnx.save(model, exporting.FILE)

    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    if imgsz and shape[2:] != [imgsz[0], imgsz[-1]]:
        raise Mistake(f"imgsz must be a multiple of the model's stride.\nFix: imgsz = {shape[2:]} in [export]")
    report = _metadata(yolo)
    network, count = yolo.model.float().eval(), len(model.graph.output)
    if getattr(network, "end2end", False):  # Its best boxes come in an order that rounding can change.
        return report

    def outputs(images: Any) -> list[Any]:
        """Outside an export, the network also gives what training needs."""
        return [tensor for _, tensor in exporting.named(network(images))][:count]

    if fault := exporting.difference(outputs, {model.graph.input[0].name: exporting.probe(shape)}):
        raise ToolFailure(f"{fault}.\nFix: set simplify = false, or another opset, in [export]")
    return report
