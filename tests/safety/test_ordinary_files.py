"""An ordinary file is read for what it holds, or else is refused with the cause."""

import subprocess

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from buildsys.project.recipe import Preprocess
from tests.project import EXAMPLE
from toolchains.errors import Mistake
from toolchains.samples import stream
from toolchains.samples.classes import label_files, labels_of
from toolchains.samples.prepare import prepare
from toolchains.samples.select import SAMPLE_SUFFIXES, Selection, select
from toolchains.samples.truth import Labels

HOLDOUT = np.load(EXAMPLE / "holdout.npz")
TEN_BITS = np.random.default_rng(0).integers(0, 1024, (6, 8, 3)).astype(np.uint16)
DIGITS = [f"digit {number}" for number in range(10)]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "samples").mkdir()
    return tmp_path


def prepared(shape, **preprocess):
    tensor = {"name": "x", "shape": shape, "dtype": "float32", "scale": None, "zero_point": None, "layout": "nhwc"}
    prepare([tensor], None, **Preprocess().model_dump(exclude={"layout"}) | preprocess)
    return next(stream.read("samples.bin"))[0][0]


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "center-crop"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("kind", "dtype"), [("png", "uint16"), ("tiff", "uint16"), ("tiff", "float32")])
def test_a_picture_of_over_8_bits_keeps_its_true_values(here, kind, dtype, channels, resize):
    values = TEN_BITS[..., :channels].astype(dtype)
    colour = {"photometric": "rgb"} if (kind, channels) == ("tiff", 3) else {}
    (here / f"samples/0.{kind}").write_bytes(getattr(imagecodecs, f"{kind}_encode")(values.squeeze().copy(), **colour))
    np.testing.assert_allclose(prepared([1, 6, 8, channels], std=[1023], resize=resize), values / 1023, atol=1e-6)


def test_pictures_of_two_depths_are_refused(here):
    Image.fromarray(TEN_BITS[..., 0]).save("samples/0.png")
    Image.new("L", (8, 6)).save("samples/1.png")
    with pytest.raises(Mistake, match=r"0\.png has over 8 bits a channel, and samples/1\.png has not"):
        prepared([1, 6, 8, 1])


def test_a_mask_of_16_bits_keeps_its_class_numbers(here):
    Image.fromarray(TEN_BITS[..., 0] % 3).save("mask.png")
    labels = Labels(file=here / "mask.png", picture=(8, 6), model=(8, 6))
    assert np.array_equal(labels.mask(3), TEN_BITS[..., 0] % 3)


def test_12_bit_pictures_build_with_their_own_scaling_and_fail_with_that_of_8_bits(built):
    for index, (pixels, label) in enumerate(zip(HOLDOUT["image"][:150], HOLDOUT["labels"], strict=False)):
        (built / f"deep/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rint(pixels / 255 * 4095).astype(np.uint16)).save(
            last := built / f"deep/{label}/{index}.png"
        )
    built.recipe(
        'targets = "cpu"\nsource.path = "models/digits.onnx"\ncalibration.files = "deep"\npreprocess.std = 255',
        "digits",
    )
    assert "values up to 4095, but mean = 0 and std = 255 suit 0 to 255" in built.doit(status=1)

    built.edit("255", "4095")
    built.doit("package")
    manifest = built.manifest("digits/cpu-int8")
    assert manifest["metrics"]["top1_accuracy"] > 0.9 and manifest["inputs"][0]["scale"] == pytest.approx(1 / 255)
    subprocess.run(["tar", "xf", "build/packages/digits-cpu-int8.tar.gz"], cwd=built.root, check=True)
    ran = built.doit("digits-cpu-int8/run.py", last, program="python")
    assert ran.partition("  class ")[2].startswith(f"{last.parent.name}:")


@pytest.mark.parametrize(("pictures", "labels"), [("Images", "Labels"), ("images", "Labels"), ("IMAGES", "labels")])
def test_label_folders_are_found_in_any_case(here, pictures, labels):
    (here / f"set/{labels}/val").mkdir(parents=True)
    (here / f"set/{labels}/val/a.txt").touch()
    assert label_files(here, [("0.jpg", f"set/{pictures}/val/a.jpg")]) == (("0.txt", f"set/{labels}/val/a.txt"),)


@pytest.mark.parametrize("numbers", [range(1, 11), range(11), [1, 2, 4, 10]])
def test_class_folders_that_run_past_the_last_class_are_refused(here, numbers):
    for number in numbers:
        (here / f"samples/{number}").mkdir()
    with pytest.raises(Mistake, match=f"count from {numbers[0]} to 10"):
        labels_of(here, Selection("validation", ("samples",)), ["samples/1/a.png"], [10])


def test_a_tiff_of_several_pictures_is_refused_and_one_with_a_preview_is_read(here):
    picture = Image.new("L", (8, 6), 7)
    picture.save("samples/0.tiff", save_all=True, append_images=[picture.resize((4, 3))])
    assert prepared([1, 6, 8, 1]).max() == 7
    picture.save("samples/0.tiff", save_all=True, append_images=[picture])
    with pytest.raises(Mistake, match="holds several pictures"):
        prepared([1, 6, 8, 1])


def test_jfif_is_read_and_pictures_of_other_kinds_are_counted(here):
    for name in ("a.jpg", "a.CR2", "b.jfif", "notes.txt"):
        (here / "samples" / name).touch()
    selection = Selection("calibration", ("samples",))
    assert select(here, selection, SAMPLE_SUFFIXES) == ("samples/a.jpg", "samples/b.jfif")
    for name in ("c.HEIC", "d.heic"):
        (here / "samples" / name).touch()
    with pytest.raises(Mistake, match=r"holds 2 pictures of a kind that modelmake does not read \(\.heic\)"):
        select(here, selection, SAMPLE_SUFFIXES)


def numbered(numbers):
    return "names:\n" + "".join(f"  {number}: digit {number}\n" for number in numbers)


@pytest.mark.parametrize(
    ("name", "text", "wanted"),
    [
        ("names.yaml", numbered([0, 1, 2, 4, 5, 6, 7, 8, 9]), [*DIGITS[:3], "3", *DIGITS[4:]]),
        ("names.yaml", numbered(range(1, 10)), ["0", *DIGITS[1:]]),
        ("names.yaml", numbered(range(1, 11)), "names start at 1, and a model's classes start at 0"),
        ("names.yaml", "names: digits.names", DIGITS),
        ("names.yaml", "names: other.names", 'names is the file "other.names", which does not exist'),
        ("names.txt", "\n" + "\n\n".join(DIGITS), DIGITS),
        ("names.txt", "\n".join(["", *DIGITS[1:]]), ["0", *DIGITS[1:]]),
        ("names.txt", "a\n\nb", "names.txt:2: this line is blank"),
    ],
)
def test_each_class_keeps_its_name(built, name, text, wanted):
    built.write(f"set/{name}", text)
    built.write("set/digits.names", "\n".join(DIGITS))
    built.edit("[source]", f'labels = "set/{name}"\n[source]')
    if isinstance(wanted, str):
        assert wanted in built.doit("package", status=3)
        return
    built.doit("package")
    subprocess.run(["tar", "xf", "build/packages/digits-imx93-int8.tar.gz"], cwd=built.root, check=True)
    assert (built / "digits-imx93-int8/labels.txt").read_text().splitlines() == wanted
