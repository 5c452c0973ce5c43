"""Opens each kind of TensorFlow model as one function with named inputs and outputs."""

from __future__ import annotations

import importlib
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import h5py
import tensorflow as tf

from toolchains.errors import Mistake, brief


class Source(NamedTuple):
    call: Callable[[Sequence[Any]], list[Any]]
    inputs: dict[str, Any]
    """Each has a `shape` and a `dtype`."""
    outputs: list[str]
    owner: Any
    """Keeps the variables alive."""


def open_source(path: str, signature: str) -> Source:
    try:
        return _saved_model(path, signature) if os.path.isdir(path) else _keras(path)
    except Mistake:
        raise
    except Exception as error:  # Keras, h5py, zipfile and TensorFlow each have their own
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
        outputs = sorted(result)  # as `flatten` orders them
    else:
        outputs = list(getattr(model, "output_names", None) or [model.layers[-1].name])
    outputs = [name if outputs.count(name) == 1 else f"{name}_{index}" for index, name in enumerate(outputs)]

    def call(values: Sequence[Any]) -> list[Any]:
        return list(tf.nest.flatten(model(tf.nest.pack_sequence_as(structure, list(values)), training=False)))

    return Source(call, dict(zip(input_names, model.inputs, strict=True)), outputs, model)


def declared_shape(tensor: Any) -> list[int | None] | None:
    shape = tf.TensorShape(tensor.shape)
    return None if shape.rank is None else list(shape.as_list())
