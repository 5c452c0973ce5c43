import zipfile

import pytest

HEAD = 'targets = ["cpu"]\nprecision = "fp32"\n'


@pytest.mark.parametrize(
    ("source", "driver", "name", "file"),
    [
        ('hub = "timm/resnet18.a1_in1k"', "hub", "timm/resnet18.a1_in1k", None),
        ('hub = " https://huggingface.co/a/b/blob/main/onnx/m.onnx?download=true"', "onnx", "a/b", "onnx/m.onnx"),
        ("hub = 'a/b', file = 'onnx\\M.TFLITE'", "tflite", "a/b", "onnx/M.TFLITE"),
        ('url = "https://a.example/yolo.pt?x=1"', "ultralytics", "https://a.example/yolo.pt?x=1", None),
        ('url = "https://a.example/m.tar.gz"', "detect", "https://a.example/m.tar.gz", None),
        ('url = "https://a.example/m.zip", file = "m.onnx"', "onnx", "https://a.example/m.zip", None),
        ("python = 'models\\net.py:build'", "torch", "models/net.py:build", None),
        ('python = "models.net:build"', "torch", "models/net.py:build", None),
        ('path = "scripted.pt"', "torch", "scripted.pt", None),
        ('path = "tuned"', "hub", "tuned", None),
    ],
)
def test_the_driver_follows_from_the_source(here, variants, source, driver, name, file):
    with zipfile.ZipFile(here / "scripted.pt", "w") as archive:
        archive.writestr("m/constants.pkl", "")
    here.write("tuned/model.safetensors", "")
    here.recipe(f"{HEAD}source = {{ {source} }}")
    variant = variants("a")["cpu:fp32"].variant
    assert (variant.exporter, variant.origin.name, variant.origin.file) == (driver, name, file)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('source = { hub = "a/b", url = "https://a.example/m.onnx" }', "[source] has hub and url"),
        ('source = { revision = "v1" }', "there is no source"),
        ('source = { url = "https://a.example/m.onnx", revision = "v1" }', "goes with hub, and not with url"),
        ('source.url = "a.example/m.onnx"', "must start with https://"),
        ('source.url = "https://me:secret@a.example/m.onnx"', "holds a login"),
        ('source.hub = "resnet 18"', "is not a repository's name"),
        ('source = { path = "models/digits.onnx", file = "m.onnx" }', "is not an archive"),
        ('source.python = "net.py"', "must name a file and a function"),
        ('source.python = "gone.py:build"', '"gone.py" matches no file'),
        ('source = { python = "dodo.py:f", inputs = ["../x"] }', "is outside the project"),
        ('source = { python = "dodo.py:f", requirements = ["-r x.txt"] }', "is not a package with optional versions"),
        ('source.path = "w.pth"', "holds weights, and no network"),
        ('source.url = "https://a.example/y.pt"\nexport.imgz = 640', 'Did you mean "imgsz"?'),
        ('source.url = "https://a.example/y.pt"\nexport.nms = true', "do it on the board"),
        ('source.url = "https://a.example/m.zip"\nexport.opest = 12', 'Did you mean "opset"?'),
        ('source.hub = "a/b"\nexport.part = "encodr"', 'Did you mean "encoder"?'),
        ('source.hub = "a/b"\ncalibration.python = "gone.py:read"', '"gone.py" matches no file'),
    ],
)
def test_a_mistake_in_a_source_is_told_before_anything_runs(here, modelmake, lines, message):
    here.write("w.pth", "weights")
    here.recipe(HEAD + lines)
    printed = modelmake("check", status=3)
    assert message in printed and "secret" not in printed


def test_a_checkpoint_s_lack_of_calibration_is_told_before_it_is_downloaded(here, modelmake):
    here.recipe('targets = "imx93"\nsource.hub = "a/b"')
    assert "int8 needs calibration samples" in modelmake("check", status=3)
