from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.models import TfliteModel, noise, run_in_litert
from toolchains.formats.tflite import edges, file, graph, reader

SHAPE = (1, 2, 2, 4)
CONV = ("Conv2DOptions", {"strideH": 1, "strideW": 1})


def convolution(activations="float32", weights="float32", channels=4, scales=0.1):
    model = TfliteModel()
    quantized = {"dtype": activations, "scale": 0.5 if activations != "float32" else None}
    kernel = model.constant(np.ones((4, 1, 1, channels), weights), scale=scales if "int" in weights else None)
    model.op("CONV_2D", [model.input(SHAPE, **quantized), kernel], SHAPE, CONV, "y", **quantized)
    return model


@pytest.mark.parametrize(
    ("activations", "weights", "expected"),
    [
        ("float32", "float32", "fp32"),
        ("float32", "float16", "fp16"),
        ("float32", "int8", "dynamic-int8"),
        ("int8", "int8", "int8"),
        ("uint8", "uint8", "uint8"),
        ("int16", "int8", "int16x8"),
        ("int16", "int16", "int16"),
    ],
)
def test_precision_is_read_from_the_tensors(tmp_path, activations, weights, expected):
    assert graph.precision(reader.view(convolution(activations, weights).save(tmp_path / "m"))) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 1),
        ({"activations": "int8", "weights": "int8"}, 3),
        ({"weights": "int8"}, 2),
        ({"weights": "int8", "scales": [0.1] * 4}, 5),
        ({"channels": 2}, 6),
    ],
)
def test_a_convolution_gets_the_version_that_it_needs(settings, expected):
    model = convolution(**settings).model
    file.raise_versions(model)
    assert model.operatorCodes[0].version == expected


def test_versions_match_those_that_tensorflow_wrote(shared):
    for name in ("yolo11n_full_integer_quant", "yolov8n_full_integer_quant_224", "yolov8n_int8_224"):
        model = file.load(str(shared / f"models/{name}.tflite"))
        written = [code.version for code in model.operatorCodes]
        for code in model.operatorCodes:
            code.version = 1
        file.raise_versions(model)
        assert [code.version for code in model.operatorCodes] == written


def test_old_and_new_readers_see_the_same_operator_codes(tmp_path):
    model = convolution()
    model.model.operatorCodes[0].builtinCode = 0  # as before TensorFlow 2.4
    file.save(file.load(model.save(tmp_path / "old")), str(tmp_path / "new"))
    code = schema.Model.GetRootAs((tmp_path / "new").read_bytes()).OperatorCodes(0)
    assert code.DeprecatedBuiltinCode() == schema.OperatorCodeT.InitFromObj(code).builtinCode == 3


def test_weights_are_saved_on_16_byte_boundaries(tmp_path):
    model, constants = TfliteModel(), [noise(size, seed=size) for size in (1, 3, 5, 7)]
    for values in constants:
        model.constant(values)
    data = Path(model.save(tmp_path / "m")).read_bytes()
    assert [data.index(values.tobytes()) % 16 for values in constants] == [0] * 4


def test_edges_can_be_cast_back_and_forth_without_piling_up_casts(tmp_path):
    model, sample = TfliteModel(), noise(*SHAPE)
    quantized = {"dtype": "int8", "scale": 0.05, "zero_point": 3}
    model.op("RELU", [model.input(SHAPE, **quantized)], SHAPE, output="y", **quantized)
    path = model.save(tmp_path / "m")
    (expected,) = run_in_litert(path, sample)
    for dtype, operators in (("float32", 3), ("uint8", 3), ("int8", 1)):
        loaded = file.load(path)
        edges.set_types(loaded, dtype, dtype)
        file.save(loaded, path)
        view = reader.view(path)
        assert [(each.name, each.dtype) for each in view.inputs + view.outputs] == [("x", dtype), ("y", dtype)]
        assert len(view.nodes) == operators
        np.testing.assert_allclose(run_in_litert(path, sample)[0], expected, atol=1e-6)
