"""Models that others made, with known answers."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests.models import noise, run_in_litert

pytestmark = pytest.mark.heavy


def build(project, shared, model, *lines):
    (project / "data").symlink_to(shared)
    project.recipe("\n".join(['targets = ["cpu", "imx93"]', f'source.path = "data/models/{model}"', *lines]))
    project.doit()
    return project.manifest("a/imx93-int8"), project / "build/a/cpu-int8/a.tflite"


def photo(shared, name, width, height):
    image = Image.open(shared / "samples/photos" / name).convert("RGB")
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32)[None]


PHOTOS = 'calibration.files = "data/samples/photos"'
MNIST = (
    "preprocess.std = 255",
    'calibration.files = "data/samples/mnist_calibration.npz"',
    'validate.files = "data/samples/mnist_validation.npz"',
)


def test_mnist_keeps_its_accuracy_with_no_cpu_operator(project, shared):
    manifest, _ = build(project, shared, "mnist.onnx", *MNIST)
    assert manifest["metrics"]["source_top1_accuracy"] == 0.994
    assert manifest["metrics"]["top1_accuracy"] >= 0.99
    assert manifest["placement"]["cpu_ops"] == 0


def test_the_face_detector_finds_the_face_with_exp_on_the_npu(project, shared):
    manifest, cpu = build(project, shared, "version-slim-320.onnx", PHOTOS, "preprocess = { mean = 127, std = 128 }")
    assert manifest["placement"]["cpu_ops"] == 0
    assert [each["name"] for each in manifest["outputs"]] == ["scores", "boxes"]
    pixels = (photo(shared, "astronaut.png", 320, 240) - 127) / 128
    scores, boxes = run_in_litert(cpu, pixels)
    source = onnxruntime.InferenceSession(project / "build/a/exported.onnx")
    best = scores[0, :, 1].argmax()
    assert scores[0, best, 1] > 0.98
    np.testing.assert_allclose(
        boxes[0, best], source.run(None, {"input": pixels.transpose(0, 3, 1, 2)})[1][0, best], atol=0.03
    )


def test_deeplab_with_its_old_operator_codes_segments_like_its_source(project, shared):
    name = "deeplabv3_257_mv_gpu.tflite"
    manifest, cpu = build(project, shared, name, PHOTOS, "preprocess = { mean = 127.5, std = 127.5 }")
    assert manifest["placement"]["cpu_ops"] == 0
    pixels = photo(shared, "astronaut.png", 257, 257) / 127.5 - 1
    want, got = (run_in_litert(path, pixels)[0].argmax(-1) for path in (shared / "models" / name, cpu))
    assert np.mean(want == got) > 0.9


def test_an_int8_source_keeps_its_known_accuracy(project, shared):
    files = 'validate.files = "data/samples/str_ww_calibration_samples.npz"'
    manifest, _ = build(project, shared, "str_ww_ref_model.tflite", files)
    assert manifest["metrics"]["top1_accuracy"] == 41 / 45


def test_a_source_that_litert_refuses_for_its_quantized_dimension_is_mended(project, shared):
    manifest, cpu = build(project, shared, "person_detect.tflite")
    assert "quantized_dimension" in manifest["rewrites"][0]
    assert run_in_litert(cpu, np.zeros((1, 96, 96, 1)))[0].shape == (1, 2)
    assert manifest["measured_on"] is None


def test_an_int8_source_with_an_open_batch_reaches_the_npu(project, shared):
    manifest, _ = build(project, shared, "pretrainedResnet_quant.tflite")
    assert manifest["placement"]["cpu_ops"] == 0


def test_precision_is_read_from_the_tensors_not_the_name(project, shared):
    project.recipe(f'targets = "imx93"\nsource.path = "{shared}/models/yolov8n_int8_224.tflite"')
    assert "int8 needs calibration samples" in project.doit(status=3)  # Its activations are float.


def test_a_keras_2_file_sees_the_cat(project, shared):
    manifest, cpu = build(project, shared, "pretrainedResnet.h5", PHOTOS, "preprocess.std = 1")
    assert (manifest["inputs"][0]["shape"], manifest["placement"]["cpu_ops"]) == ([1, 32, 32, 3], 0)
    assert run_in_litert(cpu, photo(shared, "chelsea.png", 32, 32))[0].argmax() == 3


def test_a_saved_model_agrees_with_its_source(project, shared):
    np.save(project / "made-up.npy", 8 * noise(100, 49, 10, 1))
    manifest, _ = build(project, shared, "kws_ref_model", 'calibration.files = "made-up.npy"')
    assert manifest["metrics"]["top1_agreement"] >= 0.95
    assert manifest["placement"]["cpu_ops"] == 0
