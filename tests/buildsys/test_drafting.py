"""The choices of `modelmake init` that need no tool."""

from types import SimpleNamespace

import pytest
import tomli

from buildsys.drafting import sizes, source
from buildsys.drafting.draft import Draft
from buildsys.drafting.export import add_shapes
from buildsys.drafting.splits import splits_of
from toolchains.errors import Mistake

YOLO = "train: images/train\nval: images/val\n"


@pytest.mark.parametrize(
    ("model", "keys", "name"),
    [
        ("timm/resnet18.a1_in1k", {"hub": "timm/resnet18.a1_in1k"}, "resnet18.a1_in1k"),
        ("https://huggingface.co/acme/net/blob/main/onnx/model.onnx", {"hub": "acme/net/onnx/model.onnx"}, "net"),
        ("https://example.com/a/faces.tflite?raw=1", {"url": "https://example.com/a/faces.tflite?raw=1"}, "faces"),
        ("models/saved", {"path": "models/saved"}, "saved"),
        ("modles/faces.onnx", {"path": "modles/faces.onnx"}, "faces"),
    ],
)
def test_a_path_a_repository_and_a_url_are_told_apart(here, model, keys, name):
    assert source.keys_for(here.root, model, None) == keys
    assert source.recipe_name(source.origin_for(keys)) == name


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ("calibration/0/a.png holdout/0/b.png", ("s/calibration", "s/holdout")),
        ("train2017/a.jpg val2017/b.jpg test2017/c.jpg annotations/m.png", ("s/train2017", "s/val2017")),
        ("x_calibration.npz x_validation.npz recipes/m.toml", ("s/x_calibration.npz", "s/x_validation.npz")),
        ("images/train/a.png images/val/b.png labels/val/b.txt", ("s/images/train", "s/images/val")),
        ("data.yaml images/train/a.png images/val/b.png", ("s/data.yaml", "s/data.yaml")),
        ("data.yaml images/val/b.png", ("s/data.yaml", None)),  # Its val split is all there is to calibrate on.
        ("train/a.png test/b.png truck/c.png", ("s", None)),  # These are classes.
        ("a_train.npz b_train.npz a_val.npz", ("s", None)),
    ],
)
def test_splits_are_used_only_where_they_are_plain(here, files, wanted):
    for file in files.split():
        here.write(f"s/{file}", YOLO)
    assert splits_of(here.root, "s") == wanted


@pytest.mark.parametrize(
    ("declared", "arrays", "wanted"),
    [
        ([None, None], [(40, 32)], [1, 32]),
        ([None, None], [(32,), (1, 32)], [1, 32]),
        ([None, None, 40, 1], [(9, 98, 40)], [1, 98, 40, 1]),
        ([None, None, 40], [(98, 40)], [1, 98, 40]),
        ([None, 1, 20], [(9, 7, 1, 20)], [7, 1, 20]),
        ([None, None], [(1, 32), (1, 48)], None),
        ([None, None, 40], [(9, 98, 41)], None),
    ],
)
def test_arrays_fix_an_open_shape_if_they_all_fit_it_alike(declared, arrays, wanted):
    assert sizes.from_arrays({"x": declared}, {"": arrays}).get("x") == wanted


@pytest.mark.parametrize(
    ("declared", "pictures", "wanted"),
    [
        ([None, 3, None, None], [(100, 100)], [1, 3, 100, 100]),
        ([None, None, None, 3], [(3000, 4000)], [1, 480, 640, 3]),
        ([None, 3, None, None], [(22, 90), (25, 100), (30, 200)], [1, 3, 48, 192]),
        ([None, 1, 32, None], [(64, 500)], [1, 1, 32, 256]),
        ([None] * 4, [(250, 370), (260, 380)], [1, 3, 256, 384]),
    ],
)
def test_the_first_size_to_be_tried_suits_the_pictures(declared, pictures, wanted):
    assert sizes.for_picture(declared, next(sizes.picture_sizes(pictures)), "nchw") == wanted


def test_control_characters_in_names_and_comments_leave_the_recipe_valid():
    draft, shapes = Draft("m.toml"), {'a"\n[b]\x7f': [1]}
    draft.set("export", "shapes", shapes)
    draft.comment("export", "\x1b[31mfailed")
    assert tomli.loads(draft.text()) == {"export": {"shapes": shapes}}


def shapes_written(description, flags, answer=""):
    """The [export] table for a model that runs at any shape."""
    draft, probe = Draft("m.toml"), SimpleNamespace(description=description, export=lambda options: None)
    add_shapes(draft, probe, {}, flags, lambda question: answer)
    return draft.values["export"]


def test_a_shape_becomes_a_height_and_a_width_only_if_it_has_its_channels_first():
    assert shapes_written({"size_option": "imgsz"}, ["1,3,320,256"]) == {"imgsz": [320, 256]}
    for flag in ("1,320,256,3", "4,3,320,256"):
        with pytest.raises(Mistake, match="1,3,HEIGHT,WIDTH"):
            shapes_written({"size_option": "imgsz"}, [flag])


def test_an_answer_with_no_name_leaves_the_shape_that_a_flag_gave():
    inputs = [{"name": name, "shape": [1, None]} for name in "ab"]
    assert shapes_written({"inputs": inputs}, ["a=1,5"], "1,9") == {"shapes": {"a": [1, 5], "b": [1, 9]}}
