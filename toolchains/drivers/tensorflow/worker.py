from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from toolchains.drivers.tensorflow.sources import declared_shape, open_source
from toolchains.formats.tflite import edges, file, reader, repair
from toolchains.samples import stream
from toolchains.shapes import fix_shapes

_SOURCE = "source.model"


def describe(signature: str) -> dict[str, Any]:
    source = open_source(_SOURCE, signature)
    plain = {"scale": None, "zero_point": None}
    inputs = [
        {"name": name, "shape": declared_shape(tensor), "dtype": tf.as_dtype(tensor.dtype).name, **plain}
        for name, tensor in source.inputs.items()
    ]
    sample = [tf.zeros([size or 1 for size in each["shape"] or ()], each["dtype"]) for each in inputs]
    try:
        shapes: Sequence[Any] = [list(result.shape) for result in source.call(sample)]
    except (ValueError, tf.errors.OpError):  # 1 is too small for an open height or width
        shapes = [None] * len(source.outputs)
    outputs = [{"name": name, "shape": shape} for name, shape in zip(source.outputs, shapes, strict=True)]
    return {"inputs": inputs, "outputs": outputs, "precision": "fp32"}


def export(signature: str, shapes: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    source = open_source(_SOURCE, signature)
    declared = {name: declared_shape(tensor) for name, tensor in source.inputs.items()}
    fixed = fix_shapes(declared, shapes, fix_batch=True)
    specs = [
        tf.TensorSpec(fixed[name], tensor.dtype, name=f"input_{index}")
        for index, (name, tensor) in enumerate(source.inputs.items())
    ]
    traced = tf.function(lambda *values: source.call(values), autograph=False).get_concrete_function(*specs)
    # Left to the converter, some variables stay variables, which no NPU takes.
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    model = file.parse(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())

    found = dict(edge for side in edges.edges_of(model) for edge in side)
    edges.set_edges(
        model,
        [(name, found[tensor.op.name]) for name, tensor in zip(source.inputs, frozen.inputs, strict=True)],
        list(zip(source.outputs, model.subgraphs[0].outputs, strict=True)),
    )
    repair.close_shapes(model)
    warnings = repair.settle_state(model)
    file.save(model, "result.tflite")
    rewrites = [
        f'fixed the batch of "{name}" at 1'
        for name, shape in declared.items()
        if name not in shapes and shape != fixed[name]
    ]
    return reader.view("result.tflite").describe() | {"rewrites": rewrites, "warnings": warnings}


def infer(signature: str) -> None:
    source = open_source(_SOURCE, signature)
    call = tf.function(source.call, autograph=False)
    dtypes = [tensor.dtype for tensor in source.inputs.values()]
    results = (
        [result.numpy() for result in call([tf.cast(*pair) for pair in zip(sample, dtypes, strict=True)])]
        for sample in stream.read("samples.bin")
    )
    stream.write("outputs.bin", results, [{"name": name} for name in source.outputs])
