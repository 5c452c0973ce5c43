"""PyTorch's sources: a function, TorchScript, .pt2, and checkpoints from the hub."""

import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests import manual, servers
from tests.models import noise, run_in_litert

pytestmark = [pytest.mark.heavy, pytest.mark.gigabytes]

FLOAT = 'targets = ["cpu"]\nprecision = "fp32"\n'
NETWORK = """
import torch

class Net(torch.nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.conv, self.drop = torch.nn.Conv2d(3, width, 3), torch.nn.Dropout()

    def forward(self, image, gain):
        found = self.drop(self.conv(image))
        return found * gain, found.mean((2, 3))
"""
BUILD = """
import einops, torch
from .layers import Net

def build(width):
    net = Net(width)
    net.load_state_dict(torch.load("nets/weights.pth"))
    return net
"""


def exported(project, name, **inputs):
    return onnxruntime.InferenceSession(project / f"build/{name}/exported.onnx").run(None, inputs)


def test_a_function_a_script_and_a_program_all_give_pytorch_s_numbers(project):
    project.write("nets/layers.py", NETWORK)
    project.write("nets/build.py", BUILD)
    np.savez(project / "given.npz", **(given := {"image": noise(1, 3, 8, 8), "gain": noise(1)}))
    project.python(
        "torch",
        """
        import numpy, torch
        from nets.layers import Net
        net, given = Net(4).eval(), tuple(map(torch.tensor, numpy.load("given.npz").values()))
        torch.save(net.state_dict(), "nets/weights.pth")
        torch.jit.script(net).save("scripted.pt")
        torch.export.save(torch.export.export(net, given), "program.pt2")
        numpy.savez("wanted.npz", *(each.detach().numpy() for each in net(*given)))
        """,
    )
    shapes = "export.shapes = { gain = [1], image = [1, 3, 8, 8] }"
    source = 'source = { python = "nets/build.py:build", inputs = ["nets/layers.py"], requirements = ["einops"] }'
    project.recipe(f"{FLOAT}{source}\n{shapes}\nexport.arguments.width = 4")
    project.recipe(f'{FLOAT}source.path = "scripted.pt"', "b")
    project.recipe(f'{FLOAT}source.path = "program.pt2"', "c")
    printed = project.doit("export", status=3)
    assert "nets/build.py:7: FileNotFoundError" in printed and "add the file to inputs in [source]" in printed
    assert "Fix: shapes = { image = [1, 3, N, N], gain = " in printed

    project.edit('["nets/layers.py"]', '"nets"', "recipes/a.toml")
    project.append(shapes, "recipes/b.toml")
    project.doit("export")
    for name in "abc":
        for found, wanted in zip(
            exported(project, name, **given), np.load(project / "wanted.npz").values(), strict=True
        ):
            np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert 'packages = "einops==' in (project / "modelmake.lock").read_text()
    assert project.ran("export") == []
    project.append("# no change in the model", "nets/layers.py")
    assert project.ran("export") == ["export/to-onnx"]


def test_a_branch_on_a_value_is_not_exported_as_if_it_were_always_taken(project):
    project.write(
        "net.py",
        """
        import torch

        class Net(torch.nn.Module):
            def forward(self, x):
                return x * 2 if x.sum() > 0 else x - 1

        def build():
            return Net(), torch.zeros(1, 4)
        """,
    )
    project.recipe(f'{FLOAT}source.python = "net.py:build"')
    assert 'the exported "output" differs from what PyTorch computes' in project.doit("export", status=3)


def write_crops(photos, folder, count, seed):
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    for index in range(count):
        photo = Image.open(photos[index % len(photos)]).convert("RGB")
        size = np.array(photo.size) * random.uniform(0.6, 0.95)
        corner = (photo.size - size) * random.random(2)
        photo.crop((*corner, *(corner + size))).save(folder / f"{index:03}.jpg", quality=95)


def test_a_timm_model_needs_only_its_name_and_photos(project, shared):
    photos = sorted((shared / "samples/photos").iterdir())
    write_crops(photos, project / "photos", 70, seed=1)
    write_crops(photos, project / "held-out", 140, seed=2)
    project.recipe(manual.file("recipes/resnet18.toml"))
    project.doit()
    manifest = project.manifest("a/imx93-int8")
    assert manifest["placement"]["cpu_ops"] == 0
    assert (
        manifest["preprocess"].items()
        >= {"resize": "center-crop", "crop": 0.95, "mean": [123.675, 116.28, 103.53]}.items()
    )

    wanted = project.python(
        "torch",
        """
        import glob, numpy, PIL.Image, timm, torch
        model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        batch = torch.stack([prepare(PIL.Image.open(path)) for path in sorted(glob.glob("held-out/*"))])
        numpy.save("batch.npy", batch.permute(0, 2, 3, 1).numpy())
        with torch.no_grad():
            print(model(batch).argmax(1).tolist())
        """,
    )
    file = project / "build/a/imx93-int8/quantized.tflite"
    found = [run_in_litert(file, each[None])[0].argmax() for each in np.load(project / "batch.npy")]
    agreement = np.mean(np.equal(found, json.loads(wanted)))
    print(f"agreement with PyTorch: {agreement:.1%}")
    assert agreement >= 0.9

    with servers.hub("none", {}) as hub:
        address = f"http://{servers.HOST}:{hub.port}"
        assert project.ran(env={"HF_ENDPOINT": address, "HTTPS_PROXY": address}) == [] == hub.seen


def test_transformers_checkpoints_bring_their_inputs_and_preprocessing(project):
    project.python(
        "torch",
        """
        import numpy, torch, transformers as t
        small = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
        shallow = t.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
        t.ResNetForImageClassification(shallow).save_pretrained("resnet")
        t.ConvNextImageProcessor(size={"shortest_edge": 56}, crop_pct=0.875, resample=3).save_pretrained("resnet")
        t.ViTForImageClassification(t.ViTConfig(image_size=32, **small)).save_pretrained("vit")
        t.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("vit")
        (bert := t.BertForSequenceClassification(t.BertConfig(vocab_size=50, **small)).eval()).save_pretrained("bert")
        numpy.save("logits.npy", bert(torch.arange(12)[None], (torch.arange(12) < 7)[None]).logits.detach().numpy())
        """,
    )
    project.recipe(f'{FLOAT}source.path = "resnet"')
    project.recipe(f'{FLOAT}source.path = "vit"\npreprocess.mean = 100', "b")
    project.recipe(f'{FLOAT}source.path = "bert"\nexport.shapes.input_ids = [1, 12]', "c")
    assert "cannot do what" not in project.doit("a", "b", "export:c")
    cropped, stretched = (project.manifest(f"{name}/cpu-fp32") for name in "ab")
    assert cropped["preprocess"].items() >= {"resize": "center-crop", "crop": 0.875, "interpolation": "bicubic"}.items()
    assert (cropped["inputs"][0]["name"], cropped["inputs"][0]["shape"]) == ("pixel_values", [1, 56, 56, 3])
    assert stretched["preprocess"].items() >= {"resize": "stretch", "mean": 100, "std": [127.5] * 3}.items()
    ids = np.arange(12, dtype=np.int32)[None]
    (logits,) = exported(project, "c", input_ids=ids, attention_mask=np.int32(ids < 7), token_type_ids=ids * 0)
    np.testing.assert_allclose(logits, np.load(project / "logits.npy"), atol=1e-5)
