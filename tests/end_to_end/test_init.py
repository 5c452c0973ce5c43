"""`modelmake init` on small models, each of which hides something that a recipe needs."""

import os
import pty
import shutil
from contextlib import suppress

import numpy as np
import onnx
import pytest
import tomli
from PIL import Image

from tests import servers
from tests.models import convolution, noise, onnx_model

OPEN = ("batch", 3, "height", "width")


def recipe(project, name="m"):
    return tomli.loads((project / f"recipes/{name}.toml").read_text())


def init(project, *arguments, **options):
    return project.modelmake("init", "m.onnx", "--target", "cpu", *arguments, **options)


def add_pictures(project, size):
    (project / "pictures").mkdir()
    for index in range(3):
        Image.effect_noise(size, 40 + index).save(project / f"pictures/{index}.png")


def pyramid(project):
    """It runs only at multiples of 32, as a detector does."""
    nodes = [
        ("MaxPool", ["x"], "small", {"kernel_shape": [32, 32], "strides": [32, 32]}),
        ("Resize", ["small", "", "scales"], "large"),
        ("Add", ["x", "large"], "y"),
    ]
    onnx_model(project / "m.onnx", nodes, {"x": OPEN}, ["y"], {"scales": np.float32([1, 1, 32, 32])})


def colours(project, mean, std, order=(0, 1, 2), shuffled=False):
    """A classifier that picks the nearest of twelve colours, and labelled samples of those."""
    random = np.random.default_rng(0)
    palette, labels = random.integers(20, 235, (12, 3)), np.arange(60) % 12
    known = np.float32((palette[:, order] - mean) / std)
    nodes = [("GlobalAveragePool", ["x"], "pooled"), ("Flatten", ["pooled"], "flat"), ("Gemm", ["flat", "w", "b"], "y")]
    weights = {"w": 2 * known.T, "b": -np.square(known).sum(1)}
    onnx_model(project / "m.onnx", nodes, {"x": (1, 3, 4, 4)}, ["y"], weights)
    pixels = np.uint8(palette[labels, None, None] + random.integers(-9, 9, (60, 4, 4, 3)))
    np.savez(project / "samples.npz", x=pixels, labels=random.permutation(labels) if shuffled else labels)


def test_a_size_is_taken_from_the_pictures_only_if_the_model_runs_at_it(project):
    pyramid(project)
    add_pictures(project, (100, 70))
    assert "Fix: give another --shape" in init(project, "--shape", "1,3,70,100", status=3)
    assert 'the model takes "x"' in init(project, "--shape", "y=1,3,64,64", status=3)
    assert not (project / "recipes").exists()
    assert 'shape: [1, 3, 64, 96] for "x"' in init(project, "--samples", "pictures", "--std", "255")
    assert recipe(project)["export"] == {"shapes": {"x": [1, 3, 64, 96]}}
    assert project.ran("export") == []


def test_the_release_that_picks_the_tools_is_named_in_a_line_that_works_once_it_is_uncommented(built):
    (built / "recipes/digits.toml").unlink()
    flags = "--samples", "data/calibration", "--std", "255", "--target", "imx93"
    assert "imx93: built for release 6.12.34 of its BSP" in built.modelmake("init", "models/digits.onnx", *flags)
    built.edit('# target.imx93.bsp = "6.12.34"', 'target.imx93.bsp = "6.6.36"')
    built.modelmake("check")
    assert recipe(built, "digits")["target"] == {"imx93": {"bsp": "6.6.36"}}


@pytest.mark.heavy
def test_arrays_fix_the_shapes_that_no_flag_gives_and_need_no_scaling(project):
    inputs = {"x": ("n", "frames", 8, 1), "gain": ("n", "frames", 1, 1)}
    onnx_model(project / "m.onnx", [("Mul", ["x", "gain"], "y")], inputs, ["y"])
    (project / "data").mkdir()
    for side in ("train", "val"):
        np.savez(project / f"data/{side}.npz", x=noise(12, 5, 8), gain=noise(12, 5))
    assert init(project, "--samples", "data", "--shape", "gain=1,5,1,1").endswith("Next:\n  1. run doit\n")
    written = recipe(project)
    assert written["export"] == {"shapes": {"x": [1, 5, 8, 1], "gain": [1, 5, 1, 1]}}
    assert (written["calibration"]["files"], written["validate"]["files"]) == ("data/train.npz", "data/val.npz")
    assert "preprocess" not in written


def test_a_scaling_and_an_order_of_channels_that_clearly_win_are_taken(project):
    colours(project, 127.5, 127.5, order=(2, 1, 0))
    assert "top1_accuracy of 1.000 on" in init(project, "--samples", "samples.npz")
    assert recipe(project)["preprocess"] == {"resize": "stretch", "mean": 127.5, "std": 127.5, "color": "bgr"}


@pytest.mark.heavy
def test_no_scaling_is_taken_if_none_does_better_than_chance(project):
    colours(project, 0, 255, shuffled=True)
    assert "far above chance" in init(project, "--samples", "samples.npz")
    assert recipe(project)["preprocess"] == {"resize": "stretch"}


def test_no_scaling_is_taken_if_two_do_equally_well(built):
    shutil.copy(built / "models/digits.onnx", built / "m.onnx")
    assert "No scaling clearly won" in init(built, "--samples", "data/calibration", "--validate", "data/holdout.npz")
    assert recipe(built)["preprocess"] == {"resize": "stretch"}


def test_on_a_terminal_it_asks_for_what_it_cannot_know_until_the_answer_works(project):
    pyramid(project)
    ours, theirs = pty.openpty()
    process = project.start("init", "m.onnx", program="modelmake", stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    answers, shown = ["1,3,70,70", "1,3,64,64", "seven", "2"], b""
    with suppress(OSError):  # Linux tells so that the other side has closed.
        while chunk := os.read(ours, 4096):
            shown += chunk
            if shown.endswith(b"for later): "):
                os.write(ours, f"{answers.pop(0) if answers else ''}\n".encode())
    os.close(ours)
    assert process.wait() == 0 and not answers, shown
    assert b'[1, 3, 70, 70] for "x" fails' in shown and b"That is neither" in shown
    assert recipe(project)["export"] == {"shapes": {"x": [1, 3, 64, 64]}}
    assert recipe(project)["preprocess"] == {"resize": "stretch", "mean": 127.5, "std": 127.5}


def yolo(project, ending=(), output="head", shape=(1, 3, 32, 32), **metadata):
    """Its head has boxes in pixels and two classes, on grids of stride 16 and 32."""
    nodes = [
        *(("Conv", ["x", f"w{step}"], f"map{step}", {"strides": [step] * 2}) for step in (16, 32)),
        *(("Reshape", [f"map{step}", "rows"], f"rows{step}") for step in (16, 32)),
        ("Concat", ["rows16", "rows32"], "raw", {"axis": 2}),
        ("Sigmoid", ["raw"], "unit"),
        ("Split", ["unit", "parts"], ["places", "scores"], {"axis": 1}),
        ("Mul", ["places", "side"], "boxes"),
        ("Concat", ["boxes", "scores"], "head", {"axis": 1}),
        *ending,
    ]
    weights = {f"w{step}": noise(6, 3, step, step) / step for step in (16, 32)}
    weights |= {"rows": np.int64([1, 6, -1]), "parts": np.int64([4, 2]), "side": np.float32(32)}
    onnx_model(project / "m.onnx", nodes, {"x": shape}, [output], weights)
    model = onnx.load(project / "m.onnx")
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, project / "m.onnx")
    add_pictures(project, (90, 60))


def test_a_yolo_head_is_letterboxed_and_split_without_any_metadata(project):
    yolo(project)
    init(project, "--samples", "pictures", "--std", "255")
    assert recipe(project)["export"] == {"split_outputs": True}
    assert recipe(project)["preprocess"]["resize"] == "letterbox"


def test_a_graph_is_cut_before_nms_and_before_its_boxes_join_its_scores(project):
    ending = [
        ("Split", ["head", "parts"], ["found", "scored"], {"axis": 1}),
        ("Transpose", ["found"], "listed", {"perm": [0, 2, 1]}),
        ("NonMaxSuppression", ["listed", "scored"], "picked"),
        ("Cast", ["picked"], "y", {"to": onnx.TensorProto.FLOAT}),
    ]
    yolo(project, ending, "y")
    assert "the application must do NonMaxSuppression" in init(project, "--samples", "pictures", "--std", "255")
    assert recipe(project)["export"] == {"outputs": ["boxes", "scores"]}
    assert recipe(project)["preprocess"]["resize"] == "letterbox"


@pytest.mark.heavy
def test_ultralytics_metadata_gives_the_size_the_task_and_the_labels(project):
    yolo(project, shape=OPEN, author="Ultralytics", task="detect", imgsz="[64, 32]", names="{0: 'cat', 1: \"it's\"}")
    init(project, "--samples", "pictures")
    assert recipe(project)["export"]["shapes"] == {"x": [1, 3, 64, 32]}
    project.edit('"int8"', '"fp32"', "recipes/m.toml")
    project.doit("package")
    manifest = project.manifest("m/cpu-fp32")
    assert (manifest["task"], manifest["preprocess"]["resize"]) == ("detection", "letterbox")
    shutil.unpack_archive(project / "build/packages/m-cpu-fp32.tar.gz", project.root, filter="data")
    assert (project / "m-cpu-fp32/labels.txt").read_text() == "cat\nit's\n"


@pytest.mark.heavy
def test_a_tflite_file_brings_the_labels_that_are_attached_to_it(project, shared):
    model, photos = shared / "models/mobilenet_v1_0.25_128_quant.tflite", shared / "samples/photos"
    assert "classification, 1001 names" in project.modelmake("init", model, "--target", "cpu", "--samples", photos)
    project.doit("package")
    shutil.unpack_archive(next((project / "build/packages").glob("*.tar.gz")), project / "unpacked", filter="data")
    assert next((project / "unpacked").glob("*/labels.txt")).read_text().startswith("background\ntench")


@pytest.mark.heavy
def test_a_url_and_a_repository_are_locked_and_not_fetched_again(project, tmp_path):
    (site := tmp_path / "site").mkdir()
    convolution(site / "m.onnx")
    with servers.file_server(site) as server:
        project.modelmake("init", url := f"http://{servers.HOST}:{server.port}/m.onnx")
    with servers.hub("acme/net", {"a" * 40: {"onnx/model.onnx": (site / "m.onnx").read_bytes()}}) as hub:
        env = {"HF_ENDPOINT": f"http://{servers.HOST}:{hub.port}", "HF_TOKEN": "static"}
        assert "set --file to one of onnx/model.onnx" in project.modelmake("init", "acme/net", env=env, status=3)
        project.modelmake("init", "acme/net", "--file", "onnx/model.onnx", env=env)
    assert recipe(project)["source"] == {"url": url}
    assert recipe(project, "net")["source"] == {"hub": "acme/net", "file": "onnx/model.onnx"}
    np.save(project / "data/calibration/a.npy", noise(1, 3, 8, 8))
    assert "export/download" not in project.ran("export", env=env)
