"""Reads `source.onnx`, and exports it as one file with fixed shapes and the recipe's edits."""

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from toolchains.errors import Mistake, brief
from toolchains.formats.onnx import casts, graph, heads
from toolchains.formats.onnx.data_dependent import find_cut
from toolchains.formats.onnx.runtime import Runtime
from toolchains.samples.layout import image_layout, image_size
from toolchains.samples.metadata import of_onnx
from toolchains.shapes import fix_shapes

_PROTOBUF_LIMIT = 2**31
_AXES_FOR = {"nhwc": [0, 2, 3, 1], "nchw": [0, 3, 1, 2]}


def describe() -> dict[str, object]:
    model = graph.load("source.onnx")
    files = sorted(set(map(posixpath.normpath, graph.external_files(model))))
    for file in files:
        if posixpath.isabs(file) or file.split("/")[0] == "..":
            raise Mistake(
                f'source.onnx keeps its weights in "{file}", outside its own folder, which ONNX forbids.\n'
                "Fix: save it again with the data beside it"
            )
    return {
        "inputs": [graph.describe(value) for value in graph.real_inputs(model)],
        "outputs": [graph.describe(value) for value in model.graph.output],
        "precision": graph.precision(model),
        "external_files": files,
        "cut": find_cut(model),
        "joins_boxes": heads.joins_boxes(model),
        **of_onnx({each.key: each.value for each in model.metadata_props}),
    }


def export(shapes: Mapping[str, Sequence[int]], **wanted: Any) -> dict[str, object]:
    model = graph.load("source.onnx")
    declared = {value.name: graph.describe(value)["shape"] for value in graph.real_inputs(model)}
    graph.set_shapes(model, fix_shapes(declared, shapes, fix_batch=False))
    _load_external_data(model)
    graph.strip(model)
    try:
        model, edited = _edited(onnx.shape_inference.infer_shapes(model, data_prop=True), **wanted)
        onnx.save(model, "result.onnx")
        runtime = Runtime("result.onnx")
        results = runtime.run(runtime.probe())
    except Mistake:
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no base.
        fix = "check shapes in [export]" if shapes else "export it again, with standard operators only"
        raise Mistake(f"source.onnx does not run in ONNX Runtime: {brief(error, 500)}\nFix: {fix}") from None

    report = casts.describe_result(model, results) | edited | {"cut": find_cut(model)}
    for value, result in zip(model.graph.output, results, strict=True):
        if not value.type.tensor_type.HasField("shape"):  # ONNX asks for the rank at least.
            value.type.tensor_type.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in result.shape)
            value.type.tensor_type.shape.SetInParent()
    onnx.save(model, "result.onnx")
    return report


def _edited(
    model: onnx.ModelProto,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    normalize_boxes: bool = False,
    split_outputs: bool = False,
    input_layout: str | None = None,
    source_layout: str | None = None,
) -> tuple[onnx.ModelProto, dict[str, object]]:
    """Gives the edited model, and its `rewrites`, `assembly` and `fixed_inputs` for the report."""
    if not (inputs or outputs or normalize_boxes or split_outputs or input_layout):
        return model, {"rewrites": [], "assembly": [], "fixed_inputs": {}}
    from toolchains.formats.onnx import edits  # Its onnx-ir takes a third of a second to import.

    rewrites, steps = [], list[edits.Step]()
    if normalize_boxes:
        shape = graph.describe(model.graph.input[0])["shape"]
        if not (layout := image_layout(shape, None, "nchw")):
            raise Mistake(f"the model's input {shape} is not a picture.\nFix: remove normalize_boxes")
        height, width, _ = image_size(shape, layout)
        both = edits.normalize_boxes(model, width, height) > 1
        rewrites.append(f"divided the boxes{' and keypoints' * both} by the picture's size, {width} x {height}")
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    if inputs or outputs:
        model = edits.cut(model, inputs, outputs)
        rewrites.append(f"cut the graph at {', '.join((*inputs, *outputs))}")
    if split_outputs:
        model, steps = edits.split_outputs(model)
        rewrites.append(f"split the outputs into {len(model.graph.output)}; assembly says how to join them")
    fixed = _orders_for(model, input_layout, source_layout) if input_layout else {}
    for name, axes in fixed.items():
        if axes:
            edits.move_input(model, name, axes)
            rewrites.append(f'moved the axes of "{name}" to the order {axes}, which is {input_layout}')
    if rewrites:
        graph.strip(model)
    return model, {"rewrites": rewrites, "assembly": steps, "fixed_inputs": fixed}


def _orders_for(model: onnx.ModelProto, wanted: str, stated: str | None) -> dict[str, list[int] | None]:
    """Gives the order of axes that each input needs, or None for one that has it already.

    It covers the inputs that take pictures. If there are none, it covers all that have four axes.
    """
    shapes = {value.name: graph.describe(value)["shape"] for value in model.graph.input}
    layouts = {name: image_layout(shape[1:], stated, "nchw") for name, shape in shapes.items() if len(shape) == 4}
    if not layouts:
        listed = " and ".join(f'"{name}" {shape}' for name, shape in shapes.items())
        raise Mistake(f"input_layout is for inputs with four axes, and the model takes {listed}.\nFix: remove it")
    known = {name: layout for name, layout in layouts.items() if layout} or dict.fromkeys(layouts, stated or "nchw")
    return {name: None if layout == wanted else _AXES_FOR[wanted] for name, layout in known.items()}


def _load_external_data(model: onnx.ModelProto) -> None:
    if sum(path.stat().st_size for path in Path("external").rglob("*")) >= _PROTOBUF_LIMIT:
        raise Mistake("source.onnx has more than 2 GB of weights.\nFix: export it in smaller parts")
    try:
        onnx.load_external_data_for_model(model, "external")
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        raise Mistake(
            f"the external data of source.onnx is truncated or belongs to another model: {brief(error)}\n"
            "Fix: export or download both again"
        ) from None
