"""Opens each kind of TensorFlow model as one function with named inputs and outputs, and converts or runs that."""

import importlib
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import h5py
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from toolchains.errors import Mistake, brief
from toolchains.formats.tflite import edges, file, reader, repair
from toolchains.samples import stream
from toolchains.shapes import fix_shapes

_SOURCE = "source.model"


class Source(NamedTuple):
    call: Callable[[Sequence[Any]], list[Any]]
    inputs: dict[str, tf.TensorSpec]
    """A Keras model gives its own tensors, which also have a `shape` and a `dtype`."""
    outputs: list[str]
    owner: Any
    """The loaded object, which keeps the variables alive."""


def _open(path: str, signature: str) -> Source:
    try:
        return _saved_model(path, signature) if os.path.isdir(path) else _keras(path)
    except Mistake:
        raise
    except Exception as error:  # Keras, h5py, zipfile and TensorFlow each raise their own kinds.
        raise Mistake(
            f"{path} is truncated, or is not a model that TensorFlow can load: {brief(error, 400)}\n"
            "Fix: export or download it again. Export a model with custom layers as a SavedModel"
        ) from None


def _saved_model(path: str, signature: str) -> Source:
    loaded = tf.saved_model.load(path)
    if signature not in loaded.signatures:
        known = ", ".join(f'"{name}"' for name in loaded.signatures)
        fix = f"set signature in [export] to one of {known}" if known else "save it with a signature"
        raise Mistake(f'{path} has no signature "{signature}".\nFix: {fix}')
    function = loaded.signatures[signature]
    inputs = dict(sorted(function.structured_input_signature[1].items()))
    outputs = sorted(function.structured_outputs)

    def call(values: Sequence[Any]) -> list[Any]:
        results = function(**dict(zip(inputs, values, strict=True)))
        return [results[name] for name in outputs]

    return Source(call, inputs, outputs, loaded)


def _keras(path: str) -> Source:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            version, suffix = json.loads(archive.read("metadata.json"))["keras_version"], ".keras"
    else:
        with h5py.File(path) as stored:
            if "model_config" not in stored.attrs:
                raise Mistake(f"{path} holds weights, but no model.\nFix: save it with model.save()")
            version, suffix = stored.attrs.get("keras_version", "2"), ".h5"
    # Keras 3 cannot read many files of Keras 2, and both go by the suffix.
    old = (version.decode() if isinstance(version, bytes) else version).startswith(("1", "2"))
    keras = importlib.import_module("tf_keras" if old else "keras")
    model = keras.models.load_model(shutil.copyfile(path, f"named{suffix}"), compile=False)

    input_names = getattr(model, "input_names", None) or [tensor.name for tensor in model.inputs]
    structure = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    result = model.outputs if isinstance(model, keras.Sequential) else model.output
    if isinstance(result, Mapping):
        outputs = sorted(result)  # `flatten` orders them so.
    else:
        outputs = list(getattr(model, "output_names", None) or [model.layers[-1].name])
    outputs = [name if outputs.count(name) == 1 else f"{name}_{index}" for index, name in enumerate(outputs)]

    def call(values: Sequence[Any]) -> list[Any]:
        return list(tf.nest.flatten(model(tf.nest.pack_sequence_as(structure, list(values)), training=False)))

    return Source(call, dict(zip(input_names, model.inputs, strict=True)), outputs, model)


def _declared_shape(tensor: Any) -> list[int | None] | None:
    shape = tf.TensorShape(tensor.shape)
    return None if shape.rank is None else list(shape.as_list())


def describe(signature: str) -> dict[str, object]:
    source = _open(_SOURCE, signature)
    plain = {"scale": None, "zero_point": None}
    inputs = [
        {"name": name, "shape": _declared_shape(tensor), "dtype": tf.as_dtype(tensor.dtype).name, **plain}
        for name, tensor in source.inputs.items()
    ]
    sample = [tf.zeros([size or 1 for size in each["shape"] or ()], each["dtype"]) for each in inputs]
    try:
        shapes: Sequence[Any] = [list(result.shape) for result in source.call(sample)]
    except (ValueError, tf.errors.OpError):  # A size of 1 is too small for an open height or width.
        shapes = [None] * len(source.outputs)
    outputs = [{"name": name, "shape": shape} for name, shape in zip(source.outputs, shapes, strict=True)]
    return {"inputs": inputs, "outputs": outputs, "precision": "fp32"}


def export(signature: str, shapes: Mapping[str, Sequence[int]]) -> dict[str, object]:
    source = _open(_SOURCE, signature)
    declared = {name: _declared_shape(tensor) for name, tensor in source.inputs.items()}
    fixed = fix_shapes(declared, shapes, fix_batch=True)
    specs = [
        tf.TensorSpec(fixed[name], tensor.dtype, name=f"input_{index}")
        for index, (name, tensor) in enumerate(source.inputs.items())
    ]
    unrolled = _unroll(source.owner)
    traced = tf.function(lambda *values: source.call(values), autograph=False).get_concrete_function(*specs)
    # Left to the converter, some variables stay variables, which no NPU takes.
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    model = file.parse(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())

    found = dict(edge for side in edges.edges_of(model) for edge in side)
    inputs = [(name, found[tensor.op.name]) for name, tensor in zip(source.inputs, frozen.inputs, strict=True)]
    edges.set_edges(model, inputs, list(zip(source.outputs, model.subgraphs[0].outputs, strict=True)))
    repair.close_shapes(model)
    warnings = repair.settle_state(model)
    file.save(model, "result.tflite")
    batched = (name for name, shape in declared.items() if name not in shapes and shape != fixed[name])
    rewrites = [f'fixed the batch of "{name}" at 1' for name in batched]
    rewrites += [f"wrote out the steps of {unrolled} recurrent layer{'s' * (unrolled > 1)}"] * bool(unrolled)
    return reader.view("result.tflite").describe() | {"rewrites": rewrites, "warnings": warnings}


def _unroll(model: Any) -> int:
    """A Keras loop would stay in float, on the CPU. Gives the number of layers that will be traced step by step."""
    layers = model._flatten_layers() if hasattr(model, "_flatten_layers") else ()
    looping = [each for each in layers if getattr(each, "unroll", True) is False and not each.stateful]
    for layer in looping:
        layer.unroll = True
        layer._could_use_gpu_kernel = False  # Keras 2 has decided this already, and would then ignore `unroll`.
    return len(looping)


def infer(signature: str) -> None:
    source = _open(_SOURCE, signature)
    call = tf.function(source.call, autograph=False)
    dtypes = [tensor.dtype for tensor in source.inputs.values()]
    results = (
        [result.numpy() for result in call([tf.cast(*pair) for pair in zip(sample, dtypes, strict=True)])]
        for sample in stream.read("samples.bin")
    )
    stream.write("outputs.bin", results, [{"name": name} for name in source.outputs])
