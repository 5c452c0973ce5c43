import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from buildsys.project.recipe import Preprocess
from toolchains.errors import Mistake
from toolchains.samples import stream
from toolchains.samples.layout import image_layout
from toolchains.samples.prepare import prepare
from toolchains.samples.select import SAMPLE_SUFFIXES, Selection, select

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
NCHW, NHWC = [1, 3, 4, 6], [1, 4, 6, 3]


@pytest.fixture(autouse=True)
def _in_a_workers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("samples").mkdir()


def tensor(shape, name="x", dtype="float32", scale=None, zero_point=None):
    layout = image_layout(shape, None, "nchw")
    return {"name": name, "shape": shape, "dtype": dtype, "scale": scale, "zero_point": zero_point, "layout": layout}


def prepared(*inputs, limit=None, **preprocess):
    prepare(inputs, limit, **Preprocess().model_dump(exclude={"layout"}) | preprocess)
    return list(stream.read("samples.bin"))


def test_an_image_is_normalized_per_channel_in_the_models_layout_and_order():
    Image.fromarray(PIXELS).save("samples/0.png")
    ((values,),) = prepared(tensor(NCHW), mean=[1, 2, 3], std=[2, 4, 8], color="bgr")
    np.testing.assert_allclose(values[0], ((PIXELS[..., ::-1] - [1.0, 2, 3]) / [2, 4, 8]).transpose(2, 0, 1))


def test_an_image_gives_the_same_sample_however_it_was_saved():
    grey = Image.fromarray(PIXELS[..., 0])
    turned = Image.Exif()
    turned[274] = 6
    grey.save("samples/0.png")
    grey.convert("RGBA").save("samples/1.png")
    grey.convert("P").save("samples/2.png")
    grey.save("samples/3.tif")
    grey.rotate(90, expand=True).save("samples/4.png", exif=turned)
    np.save("samples/5.npy", PIXELS[..., 0])
    np.save("samples/6.npy", np.asfortranarray(PIXELS[None, ..., 0]))
    samples = prepared(tensor(NHWC))
    assert len(samples) == 7
    for (values,) in samples:
        np.testing.assert_array_equal(values[0], PIXELS[..., :1].repeat(3, 2))


@pytest.mark.parametrize(
    ("resize", "rows"), [("letterbox", [7, 200, 200, 7]), ("stretch", [200] * 4), ("center-crop", [200] * 4)]
)
def test_only_a_letterbox_has_a_border(resize, rows):
    Image.new("L", (16, 8), 200).save("samples/0.png")
    ((values,),) = prepared(tensor([1, 1, 4, 4]), resize=resize, pad=7)
    assert values[0, 0, :, 0].tolist() == rows


def test_a_center_crop_drops_the_sides():
    wide = np.zeros((4, 12), np.uint8)
    wide[:, 4:8] = 9
    np.save("samples/0.npy", wide)
    assert (prepared(tensor([1, 1, 4, 4]), resize="center-crop")[0][0] == 9).all()


@pytest.mark.parametrize("size", [(640, 427), (301, 500), (100, 100)])
def test_a_center_crop_is_torchvision_s_resize_and_then_its_crop(size):
    blobs = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8)
    (picture := Image.fromarray(blobs).resize(size)).save("samples/0.png")
    whole = picture.resize([int(235 * each / min(size)) for each in size], Image.Resampling.BICUBIC)
    left, top = (round((each - 224) / 2) for each in whole.size)
    ((values,),) = prepared(tensor([1, 224, 224, 3]), resize="center-crop", crop=0.95, interpolation="bicubic")
    errors = np.abs(values[0] - np.asarray(whole)[top : top + 224, left : left + 224])
    assert errors.max() <= 2 and errors.mean() < 0.05


def test_arrays_that_are_not_uint8_skip_preprocess_give_or_take_axes_of_size_1():
    np.save("samples/0.npy", np.arange(24, dtype=">f8").reshape(2, 3, 4))
    samples = prepared(tensor([1, 3, 1, 4]), mean=[100], std=[7])
    np.testing.assert_array_equal(samples[1][0], np.arange(12, 24, dtype=np.float32).reshape(1, 3, 1, 4), strict=True)


def test_an_npz_feeds_inputs_by_name_and_a_limit_keeps_labels_with_their_samples():
    counting = np.arange(10.0)[:, None]
    np.savez("samples/0.npz", b=-counting, a=counting, labels=np.eye(10))
    samples = prepared(tensor([1, 1], "a"), tensor([1], "b"), limit=2)
    assert [(a.item(), b.item()) for a, b in samples] == [(2, -2), (7, -7)]
    assert json.loads(Path("labels.json").read_text()) == [2, 7]


def test_an_int8_array_for_an_int8_input_is_taken_as_already_quantized():
    np.save("samples/0.npy", np.int8([-128, 0]))
    assert prepared(tensor([1, 2], dtype="int8", scale=0.5, zero_point=-128))[0][0].tolist() == [[0, 64]]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.zeros((2, 4, 6, 3))}, "transpose it"),
        ({"x": np.full(NCHW, np.nan)}, "NaN"),
        ({"x": np.zeros((0, 3, 4, 6))}, "is empty"),
        ({"a": np.zeros(NCHW), "b": np.zeros(NCHW)}, "holds the arrays a, b"),
        ({"x": np.zeros((2, 3, 4, 6)), "labels": [1, 2, 3]}, "one class for each of the 2"),
        ({"x": np.zeros(NCHW, object)}, "holds object values"),
    ],
)
def test_an_unusable_array_is_explained(arrays, cause):
    np.savez("samples/0.npz", **arrays)
    with pytest.raises(Mistake, match=cause):
        prepared(tensor(NCHW))


def test_labels_that_are_not_classes_and_a_preprocess_that_touched_nothing_are_warned_of():
    np.savez("samples/0.npz", x=np.zeros((2, 3, 4, 6), np.int64), labels=[0.5, 1])
    report = prepare([tensor(NCHW)], None, mean=[0], std=[255])
    assert report["labelled"] == 0
    assert [warning.partition(" not ")[0] for warning in report["warnings"]] == ["the labels are", "mean and std were"]


def test_a_truncated_array_is_explained():
    np.save("samples/0.npy", np.zeros((3, *NCHW)))
    os.truncate("samples/0.npy", 500)
    with pytest.raises(Mistake, match="ends early"):
        prepared(tensor(NCHW))


def test_selection_takes_folders_globs_and_files_once_each_and_skips_litter(tmp_path):
    for name in ("d[1]/b.JPG", "d[1]/in/a.png", "d[1]/.hidden.png", "d[1]/Thumbs.db", "d[1]/notes.txt", "e/c.npy"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "d[1]/loop").symlink_to(tmp_path / "d[1]")
    chosen = select(tmp_path, Selection("calibration", ("e/*.npy", "d[1]", "e/c.npy")), SAMPLE_SUFFIXES)
    assert chosen == ("d[1]/b.JPG", "d[1]/in/a.png", "e/c.npy")
    with pytest.raises(Mistake, match="holds no samples"):
        select(tmp_path, Selection("calibration", ("*/notes.txt",)), SAMPLE_SUFFIXES)
