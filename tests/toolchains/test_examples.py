"""What the report is given of the worst samples, and of each layer."""

import base64
import io
import json
import os
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import models
from tests.outputs import PICTURE, yolo_head
from toolchains.drivers.compare import examples, layers
from toolchains.metrics.compare import compare, named
from toolchains.metrics.scorer import Clues
from toolchains.samples import stream
from toolchains.samples.truth import Labels

RED = np.broadcast_to(np.array([200, 10, 0], np.uint8), (64, 64, 3))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def examples_of(source, built, **reading):
    """Every sample is a red picture, stored as BGR with its channels first."""
    pixels = {"mean": [100, 110, 120], "std": [50], "color": "bgr"}
    header = {"name": "x", "dtype": "float32", "mean": [[[each]] for each in pixels["mean"]], "std": 50}
    stream.write("samples.bin", [[RED[..., ::-1].transpose(2, 0, 1)[None]]] * len(source), [header])
    Path("labels.json").write_text(json.dumps([None] * len(source)))

    def pairs():
        return (([one], [other]) for one, other in zip(source, built, strict=True))

    show = partial(examples.write, named(["y"], pairs), (), [{"layout": "nchw"}], pixels)
    tensors = [{"name": "y", "dtype": "float32", "scale": None}]
    compare(tensors, pairs, [Labels(None)] * len(source), None, Clues({}, PICTURE, **reading), (), False, show)
    return json.loads(Path("examples.json").read_text())["samples"]


def decoded(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def test_the_worst_sample_comes_in_its_own_colours_with_each_models_boxes_and_keypoints():
    person = (0, 0.9, 32, 32, 16, 32, 16, 48, 0.9, 8, 8, 0.1)
    source, built = (yolo_head([person], second, classes=1, keypoints=2) for second in ([person], []))
    (worst,) = examples_of(source, built, keypoints=2)
    assert worst["index"] == 1 and np.array_equal(decoded(worst["picture"]), RED)
    assert worst["source"] == {
        "boxes": [[0, pytest.approx(0.9), 0.375, 0.25, 0.625, 0.75]],
        "keypoints": [[0.25, 0.75]],
    }
    assert worst["built"] == {"boxes": [], "keypoints": []}


def test_masks_come_with_the_pixels_that_differ():
    source = np.zeros((1, 1, 5, 64, 64), np.float32)
    source[:, :, 0], source[:, :, 3, :32] = 1, 2
    (built := source.copy())[:, :, 3, 16:] = 0
    (worst,) = examples_of(source, built)
    assert [
        decoded(each)[[0, 20, 40], 0].tolist()
        for each in (worst["source"]["mask"], worst["built"]["mask"], worst["differs"])
    ] == [[3, 3, 0], [3, 0, 0], [0, 1, 0]]
    assert worst["differing_share"] == 0.25


def test_a_layers_error_is_that_of_rounding_to_its_scale_and_a_crash_or_a_huge_model_is_a_reason(monkeypatch):
    for path, quantization in (("float.tflite", {}), ("model.tflite", {"dtype": "int8", "scale": 0.05})):
        model = models.TfliteModel()
        given = model.input((1, 4096), **quantization)
        model.op("RESHAPE", [given, model.constant([4096])], (4096,), output="y", **quantization)
        model.save(path)
    stream.write("samples.bin", ([each] for each in models.noise(20, 1, 4096)), [{"name": "x"}])
    assert layers.measure([None]) == {"samples": 8, "sqnr_db": [pytest.approx(10 * np.log10(12 / 0.05**2), abs=0.2)]}
    monkeypatch.setattr(layers, "Runtime", lambda *given, **options: os.kill(os.getpid(), signal.SIGKILL))
    assert "crashed" in layers.measure([None])["reason"]
    monkeypatch.setattr(layers, "_MOST_VALUES", 4095)
    assert layers.measure([None])["reason"] == "the model is too large"
