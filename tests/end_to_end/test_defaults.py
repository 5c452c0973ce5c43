"""The default limits, on trained models with few samples and no labels."""

import numpy as np
import pytest
from PIL import Image

from tests.models import onnx_model

pytestmark = pytest.mark.heavy

IMAGENET = "preprocess = { mean = [123.675, 116.28, 103.53], std = [58.395, 57.12, 57.375] }"
PHOTOS = 'calibration.files = "data/samples/photos"'
CROPS = 'calibration.files = "calibration"\nvalidate.files = "holdout"'


@pytest.fixture
def build(project, shared):
    (project / "data").symlink_to(shared)
    photos = [Image.open(path).convert("RGB") for path in sorted((shared / "samples/photos").iterdir())]
    for seed, (folder, count) in enumerate({"calibration": 50, "holdout": 200}.items()):
        (project / folder).mkdir()
        random = np.random.default_rng(seed)
        for index in range(count):
            photo = photos[index % len(photos)]
            side = int(min(photo.size) * random.uniform(0.4, 1))
            left, top = (random.integers(size - side + 1) for size in photo.size)
            crop = photo.crop((left, top, left + side, top + side)).resize((320, 320), Image.Resampling.BILINEAR)
            crop.save(project / f"{folder}/{index:03}.png", compress_level=1)

    def of(source, *lines, status=0):
        project.recipe("\n".join(['targets = "cpu"', f'source.path = "{source}"', *lines]))
        project.doit(status=status)
        return project.manifest("a/cpu-int8")

    return of


@pytest.mark.parametrize(
    ("model", "preprocess", "task"),
    [
        ("pretrainedResnet.tflite", "std = 1", "classification"),
        ("mobilenet_v1_0.25_128_quant.tflite", "mean = 128, std = 128", "classification"),
        ("version-slim-320.onnx", "mean = 127, std = 128", "detection"),
        ("mobilenetv1_nnapi_quant.tflite", "mean = 128, std = 128", "detection"),
        ("yolov8n_full_integer_quant_224.tflite", 'std = 255, resize = "letterbox"', "detection"),
        ("deeplabv3_257_mv_gpu.tflite", "mean = 127.5, std = 127.5", "segmentation"),
    ],
)
def test_a_sound_build_does_not_fail_on_seven_photos(build, model, preprocess, task):
    manifest = build(f"data/models/{model}", PHOTOS, f"preprocess = {{ {preprocess} }}")
    assert manifest["task"] == task and (manifest["accuracy"] == "passed" or manifest["samples_needed"] > 7)
    assert {each["name"] for each in manifest["checks"]} <= {"few-samples"}


def test_a_float_model_that_wants_pixels_and_gets_0_to_1_fails(build):
    manifest = build("data/models/pretrainedResnet.tflite", PHOTOS, "preprocess.std = 255", status=1)
    assert "sample-range" in [each["name"] for each in manifest["checks"]]


def resnet18(path):
    """timm's weights, with the batch norms folded in, as PyTorch's exporter would leave them."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    try:
        stored = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    except OSError:
        pytest.skip("needs timm/resnet18.a1_in1k from the Hugging Face Hub")
    nodes, weights = [], {name: stored[name] for name in ("fc.weight", "fc.bias")}

    def node(op, *given, **attributes):
        nodes.append((op, list(given), f"t{len(nodes)}", attributes))
        return nodes[-1][2]

    def conv(given, name, norm, stride):
        kernel, gain = (
            stored[f"{name}.weight"],
            stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + 1e-5),
        )
        weights[name] = kernel * gain[:, None, None, None]
        weights[norm] = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * gain
        side = kernel.shape[-1]
        return node("Conv", given, name, norm, kernel_shape=[side] * 2, strides=[stride] * 2, pads=[side // 2] * 4)

    x = node("MaxPool", node("Relu", conv("x", "conv1", "bn1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        halves = f"{block}.downsample.0.weight" in stored
        inner = node("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", 1 + halves))
        inner = conv(inner, f"{block}.conv2", f"{block}.bn2", 1)
        x = node(
            "Relu", node("Add", conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x, inner)
        )
    scores = node("Gemm", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    onnx_model(path, nodes, {"x": (1, 3, 224, 224)}, [scores], weights)


@pytest.mark.parametrize("samples", [PHOTOS, CROPS], ids=["photos", "crops"])
def test_resnet18_passes_with_a_scale_for_each_channel_and_fails_with_one_for_each_tensor(build, project, samples):
    resnet18(project / "m.onnx")
    assert build("m.onnx", IMAGENET, samples)["metrics"]["score_sqnr_db"] > 14
    failed = build("m.onnx", IMAGENET, samples, "converter.per_channel = false", status=1)
    assert failed["accuracy"] == "failed" and "try per_channel = true" in failed["failures"][0]
