"""Samples as people have them: lists, YOLO datasets, class folders and videos."""

import struct
import zlib
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from toolchains.errors import Mistake
from toolchains.samples import images, video
from toolchains.samples.classes import labels_of
from toolchains.samples.datasets import sample_files
from toolchains.samples.select import Selection

HERE = Path()
TRAIN, VAL = ("set/train/images/a b.jpg", "set/train/images/é.JPG"), ("set/valid/images/c.png",)


def write(*names, content=b""):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


@pytest.fixture(autouse=True)
def _a_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(*TRAIN, *VAL, "set/train/labels/a b.txt", "set/train/images/._a b.jpg")


def found(pattern, label="calibration", **options):
    return sample_files(HERE, Selection(label, (pattern,), **options))


SAVED = {
    "plain": lambda text: text.encode(),
    "Notepad": lambda text: text.replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "old Mac": lambda text: text.replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_list_or_a_dataset_gives_the_same_files_however_it_was_saved(way):
    write("set/a.txt", content=SAVED[way]('# frames\n./train/images/é.JPG \n\n"train/images/a b.jpg"'))
    write("set/b.txt", content=SAVED[way]("\n".join(TRAIN)))
    write("set/data.yaml", content=SAVED[way]("train: train/images\nval: [valid/images]\nnames:\n  0: café\n"))
    assert found("set/a.txt") == found("set/b.txt") == found("set/data.yaml") == TRAIN
    assert found("set/data.yaml", "validation") == found("set/data.yaml", split="val") == VAL


@pytest.mark.parametrize(
    "text",
    [
        "train: ../train/images",
        "path: /home/someone/else\ntrain: train/images",
        "path: train\ntrain: images",
        "path: set/train\ntrain: images",
        "train: gone\nval: train/images",
        "train: a.txt",
    ],
)
def test_a_dataset_is_found_the_ways_that_exporters_write_it(text):
    write("set/a.txt", content="\n".join(TRAIN).encode())
    write("set/data.yaml", content=text.encode())
    assert found("set/data.yaml") == TRAIN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"set/valid/images/c.png\nset/zz.png", 'a.txt:2: "set/zz.png" does not exist'),
        ("a.txt", b"set/valid/images/c.png 3", "a.txt:1: .* names no sample"),
        ("a.txt", b"\n", "lists no file"),
        ("a.txt", "set/é.png".encode("cp1252"), "a.txt:1: this is not UTF-8"),
        ("a.yaml", b"train: gone\nval: [lost]", "train .gone. and val .* cannot be found"),
        ("a.yaml", b"names: [a]", 'has no "val"'),
        ("a.yaml", b'names: a\ntrain: "set\\data"', "a.yaml:2: not valid YAML.*\nFix: write paths with /"),
        ("a.yaml", b"- a", "is not a YOLO dataset"),
    ],
)
def test_a_fault_in_a_list_or_a_dataset_is_named(name, content, message):
    write(name, content=content)
    with pytest.raises(Mistake, match=message):
        found(name)


def test_only_the_picked_files_of_a_list_need_be_there():
    write("a.txt", content=b"a.png\nb.png\nc.png")
    write("b.png")
    assert found("a.txt", limit=1) == ("b.png",)


@pytest.mark.parametrize(
    ("folders", "options", "expected"),
    [
        (["dog", "Cat", "ant"], {}, [0, 1, 2]),
        (["dog", "Cat", "ant"], {"limit": 1}, [1]),
        (["2", "0"], {}, [0, 2]),
        (["monday", "tuesday"], {}, None),
        (["2024", "2025"], {}, None),
        (["dog", "ant"], {"classes": ("dog", "cat", "ant")}, [2, 0]),
    ],
)
def test_folders_are_classes_only_where_that_is_sure(folders, options, expected):
    write(*(f"photos/{name}/deep/1.png" for name in folders), "photos/.cache/x")
    selection = Selection("validation", ("photos",), **options)
    assert labels_of(HERE, selection, sample_files(HERE, selection), [3]) == expected


def test_a_folder_that_classes_lacks_is_named():
    selection = Selection("validation", ("set",), classes=("train",))
    with pytest.raises(Mistake, match=r"set/valid/images/c\.png is not in a folder that classes names"):
        labels_of(HERE, selection, sample_files(HERE, selection), [3])


def film(path, count, rotation=0):
    """Frame N is grey of 4 N, and wider than high."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libvpx" if str(path).endswith("webm") else "mpeg4", 25)
        stream.width, stream.height = 32, 16
        if rotation:
            stream.set_display_rotation(rotation)
        for index in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((16, 32, 3), 4 * index, np.uint8))))
        container.mux(stream.encode())


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.webm"])
def test_a_video_gives_evenly_spaced_frames(name):
    film(name, 60)
    greys = [np.asarray(frame()).mean() / 4 for frame in video.frames(name, 3)]
    np.testing.assert_allclose(greys, [10, 30, 50], atol=0.8)
    assert (video.count(name, 3), video.count(name, 200)) == (3, 60)


def test_a_phone_s_video_is_turned_upright():
    film("a.mp4", 2, rotation=90)
    assert next(video.frames("a.mp4", 1))().size == (16, 32)


def test_a_broken_video_is_named():
    write("a.mp4", content=b"not a video" * 99)
    with pytest.raises(Mistake, match=r"a\.mp4 is not a readable video"):
        video.count("a.mp4", 1)


def test_a_letterbox_is_within_one_grey_level_of_opencv_s_as_ultralytics_calls_it():
    random = np.random.default_rng(0)
    for height, width in [(480, 640), (1080, 1920), (128, 128), (64, 64), *random.integers(9, 300, (30, 2)).tolist()]:
        pixels, ratio = random.integers(0, 256, (height, width, 3), np.uint8), min(64 / height, 96 / width)
        inner = cv2.resize(pixels, (round(width * ratio), round(height * ratio)), interpolation=cv2.INTER_LINEAR)
        spare = (64 - inner.shape[0]) / 2, (96 - inner.shape[1]) / 2
        wanted = np.pad(
            inner, [*((round(each - 0.1), round(each + 0.1)) for each in spare), (0, 0)], constant_values=114
        )
        tensor, settings = {"shape": [64, 96, 3], "layout": "nhwc"}, {"resize": "letterbox", "pad": 114, "color": "rgb"}
        assert np.abs(images.fit(Image.fromarray(pixels), tensor, settings) - wanted.astype(int)).max() <= 1


def test_an_image_that_claims_too_many_pixels_is_refused_unread():
    Image.new("L", (1, 1)).save("a.png")
    data, header = bytearray(Path("a.png").read_bytes()), b"IHDR" + struct.pack(">II5B", 60000, 60000, 8, 0, 0, 0, 0)
    data[12:33] = header + struct.pack(">I", zlib.crc32(header))
    write("a.png", content=data)
    with pytest.raises(Mistake, match="60000 x 60000 pixels"):
        images.decode("a.png")


def test_folders_that_the_model_names_are_numbered_in_its_order(tmp_path):
    paths = ["s/cat/a.png", "s/dog/b.png"]
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True)
    selection = Selection("validation", ("s",))
    assert labels_of(tmp_path, selection, paths, [3], ["dog", "fox", "cat"]) == [2, 0]
    assert labels_of(tmp_path, selection, paths, [3], ["dog", "fox", "hen"]) is None
