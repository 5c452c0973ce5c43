import shutil

import numpy as np
import pytest
from PIL import Image

from tests.project import EXAMPLE
from tests.toolchains.test_datasets import film

pytestmark = pytest.mark.heavy


def test_class_folders_give_accuracy_and_a_file_that_was_calibrated_on_gets_a_warning(built):
    holdout = np.load(EXAMPLE / "holdout.npz")
    for index, (pixels, label) in enumerate(zip(holdout["image"][:30], holdout["labels"], strict=False)):
        (built / f"data/by class/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(built / f"data/by class/{label}/{index}.png")
    built.edit("data/holdout.npz", "data/by class")
    assert "calibrated on" not in built.doit()
    metrics = built.manifest()["metrics"]
    assert metrics["labelled_samples"] == 30 and metrics["top1_accuracy"] > 0.9

    shutil.copy(built / "data/calibration/a.bmp", built / f"data/by class/{holdout['labels'][0]}/copy.bmp")
    assert "1 of the 31 validation files were also calibrated on" in built.doit()


def test_a_dataset_that_names_the_same_files_reruns_nothing(built):
    built.write("data/data.yaml", "train: calibration\r\nval: holdout.npz\r\n".encode("utf-16"))
    built.edit('"data/calibration"', "'data\\data.yaml'")
    built.edit('files = "data/holdout.npz"', 'split = "val"')
    assert built.ran() == []
    assert built.manifest()["metrics"]["samples_from"] == "validation"


def test_a_video_is_measured_on(built):
    film(built / "data/clip.MP4", 40)
    built.edit('"data/holdout.npz"\nmin_top1_agreement = 0.95', '"data/clip.MP4"\nlimit = 7')
    built.doit()
    assert built.manifest()["metrics"]["samples"] == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [("#" * 1_000_001, "over 1 MB"), ("a = " + "[" * 5000, "nested far too")],
    ids=["size", "depth"],
)
def test_a_recipe_past_a_limit_is_refused(project, text, message):
    project.recipe(text)
    assert message in project.modelmake("check", status=3)


def test_a_user_s_function_makes_labelled_samples_and_sees_only_what_it_declares(built):
    holdout = np.load(built / "data/holdout.npz")
    for index in range(20):
        rows = "\n".join(",".join(map(str, row)) for row in holdout["image"][index])
        built.write(f"tables/{holdout['labels'][index]} no. {index}.csv", rows)
    built.write("tools/scale.py", "FULL = 255")
    built.write(
        "tools/read.py",
        """
        import numpy as np
        from scale import FULL

        def read(files):
            for file in files:
                yield {"image": np.loadtxt(file, delimiter=",") / FULL, "labels": int(file.name[0])}
        """,
    )
    built.edit('files = "data/holdout.npz"', 'files = "tables"\npython = "tools/read.py:read"')
    printed = built.doit(status=3)
    assert "tools/read.py:3: ModuleNotFoundError" in printed and "add it to inputs in [validate]" in printed
    built.append('inputs = "tools/scale.py"')
    built.doit()
    metrics = built.manifest()["metrics"]
    assert metrics["samples"] == 20 and metrics["top1_accuracy"] >= 0.95
    built.write("tools/scale.py", "FULL = 255.0")
    assert built.ran() == ["validate/read-samples"]


def test_a_function_s_requirements_are_locked_and_installed(built):
    built.write("make.py", "import numpy, six\ndef make():\n    while six.PY3: yield numpy.random.rand(8, 8)")
    built.edit('files = "data/holdout.npz"', 'python = "make.py:make"\nrequirements = "six<1.17"\nlimit = 5')
    built.edit("min_top1_agreement = 0.95", "min_top1_agreement = 0")
    built.doit()
    assert built.manifest()["metrics"]["samples"] == 5
    assert '[requirements."samples + six<1.17"]\npackages = "six==1.16.0"' in (built / "modelmake.lock").read_text()
    assert built.ran() == []
