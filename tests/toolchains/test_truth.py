"""Labels must land where `[preprocess]` puts what they mark."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.toolchains.test_samples import prepared, tensor
from toolchains.errors import Mistake
from toolchains.samples import arrays, truth
from toolchains.samples.classes import label_files

INPUT = tensor([1, 1, 64, 64])
MARKED = np.zeros((100, 200), np.uint8)
MARKED[20:60, 80:130] = 255
ROW = [2, 105 / 200, 0.4, 50 / 200, 0.4]
RESIZES = ["stretch", "letterbox", "center-crop"]


@pytest.fixture(autouse=True)
def _in_a_workers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("samples", "labels"):
        Path(folder).mkdir()


def read(resize="stretch", limit=None):
    """Each sample's white pixels, with its labels."""
    samples = prepared(INPUT, resize=resize, limit=limit)
    return list(zip((each[0].squeeze() > 127 for each in samples), truth.read([INPUT], limit, resize), strict=True))


def box_of(white):
    rows, columns = np.nonzero(white)
    return pytest.approx(np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / 64, abs=0.6 / 64)


@pytest.mark.parametrize("resize", RESIZES)
def test_a_box_and_a_keypoint_follow_the_picture_also_through_its_exif_rotation(resize):
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(MARKED)).save("samples/0.png", exif=turned)
    Path("labels/0.txt").write_text(" ".join(map(str, [*ROW, 80 / 200, 0.2, 2])) + "\r\n\r\n")
    ((white, labels),) = read(resize)
    (row,) = labels.objects(1)
    assert (row[0], row[7]) == (2, 2)
    assert row[1:5] == box_of(white)
    assert row[5:7] == pytest.approx(row[1:3])


@pytest.mark.parametrize("resize", RESIZES)
@pytest.mark.parametrize("form", ["png", "outline", "npz"])
def test_a_mask_follows_the_picture_and_leaves_a_letterboxs_border_out(resize, form):
    if form == "npz":
        np.savez("samples/0.npz", x=MARKED[None], labels=MARKED[None] // 255)
    else:
        Image.fromarray(MARKED).save("samples/0.png")
    if form == "png":
        Image.fromarray(MARKED // 255).save("labels/0.png")
    if form == "outline":
        Path("labels/0.txt").write_text("0 0.4 0.2 0.649 0.2 0.649 0.599 0.4 0.599")
    ((white, labels),) = read(resize)
    assert np.count_nonzero((labels.mask(3) == 1) != white) < 0.08 * white.sum()
    assert np.mean(labels.mask(3) < 0) == (0.5 if resize == "letterbox" else 0)


def test_white_in_a_mask_is_the_object_for_a_model_of_two_classes_and_else_is_left_out():
    labels = truth.Labels(array=np.array([[0, 255]] * 2), picture=(2, 2), model=(2, 2))
    assert [labels.mask(classes)[0].tolist() for classes in (2, 3)] == [[0, 1], [0, -1]]


def test_a_limit_keeps_an_npz_files_boxes_with_their_pictures():
    rows = np.array([[[index, *ROW[1:]]] for index in range(10)])
    np.savez("samples/0.npz", x=np.stack([MARKED] * 10), labels=rows)
    found = read("letterbox", limit=2)
    assert [labels.objects(0)[0, 0] for _, labels in found] == [2, 7]
    assert found[0][1].objects(0)[0, 1:] == box_of(found[0][0])


def test_a_picture_with_no_label_file_shows_nothing_and_a_crop_drops_what_it_cuts_off():
    for index in range(2):
        Image.fromarray(MARKED).save(f"samples/{index}.png")
    Path("labels/1.txt").write_text("0 0.05 0.5 0.1 0.1\n1 0.25 0.5 0.1 0.2")
    first, second = (labels.objects(0) for _, labels in read("center-crop"))
    assert len(first) == 0
    assert second.tolist() == [pytest.approx([1, 0, 0.4, 0.1, 0.6])]


@pytest.mark.parametrize("line", ["dog 0.5 0.5 0.1 0.1", "0 105 40 50 40", "0 0.5 0.5", "0 0.5 0.5 0.1 0.1 0.9"])
def test_a_line_that_is_no_label_is_named(line):
    Image.fromarray(MARKED).save("samples/0.png")
    Path("labels/0.txt").write_text(f"0 0.5 0.5 0.1 0.1\n{line}")
    with pytest.raises(Mistake, match=r"labels/0.txt:2: .*\nFix: write one object"):
        read()[0][1].objects(0)


def test_label_files_are_found_beside_a_picture_or_in_the_twin_of_its_folder():
    labels = {
        "images/x/images/val/a.b.jpg": "images/x/labels/val/a.b.txt",
        "images/c.png": "masks/c.png",
        "d.JPG": "d.TXT",
    }
    for path in map(Path, labels.values()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    samples = [(f"{index}.jpg", path) for index, path in enumerate([*labels, "images/none.jpg"])]
    assert label_files(Path(), samples) == tuple(zip(("0.txt", "1.png", "2.txt"), labels.values(), strict=True))


def test_a_row_of_characters_is_a_label_for_validation_to_read(tmp_path):
    np.savez(tmp_path / "lines.npz", labels=np.array([[3, 1, 4], [5, -1, -1]]))
    with arrays.open_arrays(str(tmp_path / "lines.npz")) as stored:
        assert arrays.labels_in(stored["labels"], 2) == [arrays.BOXES_OR_MASK] * 2
    assert truth.Labels(array=np.array([5, -1, -1])).characters() == [5]
