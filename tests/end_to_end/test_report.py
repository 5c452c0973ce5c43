"""`doit report`, read in a browser."""

import base64
import gzip
import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from tests import models, servers
from tests.browser import card, chromium, opened, report_of
from tests.project import DIGITS, EXAMPLE, wrapped

NAME, FOLDER = "digits:imx93:int8", "build/digits/imx93-int8"
MARKUP = "<script>alert(1)</script>"
RECIPE_MARKUP = "<img src onerror&#61;alert(1)><script>alert(1) é"
"""A file's name cannot hold a slash, nor a recipe's an equals sign."""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def everything_in(project):
    """The page, with what it carries packed."""
    page = (project / "build/report.html").read_text()
    packed = re.findall(r'type="application/gzip" id="[^"]*">([^<]*)', page)
    return "".join([page, *(gzip.decompress(base64.b64decode(each)).decode() for each in packed)])


def pixels_of(image):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(image.get_attribute("href").partition(",")[2]))))


def test_a_passing_build_is_shown_with_its_graph_layers_samples_and_inputs(built, browser, tmp_path):
    before, manifest = built.last_run(), built.manifest()
    printed = built.doit("report", env={"MODELMAKE_ENVS_DIR": str(tmp_path / "no-envs")})
    assert printed == "wrote build/report.html: 1 passed\n"
    assert built.last_run() == before and not (tmp_path / "no-envs").exists()
    assert str(tmp_path) not in everything_in(built)

    with report_of(browser, built) as page:
        shown = card(page, NAME).inner_text()
        for fact in ("passed", f"{manifest['metrics']['top1_accuracy']:.1%} top-1", "kB", "ms estimated", "100% (6/6"):
            assert fact in shown
        variant = opened(page, NAME)
        assert variant.locator("g.npu text:first-of-type").all_text_contents()[:2] == ["CONV_2D", "MAX_POOL_2D"]
        assert variant.locator("g.npu").count() == variant.locator(".chart rect").count() == 6
        variant.locator(".chart rect").last.click()
        assert "dB after FULLY_CONNECTED “scores”" in variant.locator(".chart output").inner_text()
        digits = np.load(EXAMPLE / "holdout.npz")
        for index, sample in zip(
            manifest["metrics"]["worst_samples"], variant.locator(".samples figure").all(), strict=True
        ):
            assert np.array_equal(pixels_of(sample.locator("image")), digits["image"][index])
            assert f"sample {index} labelled {digits['labels'][index]}" in sample.inner_text()
        for fact in ("moved the axes", "models/digits.onnx", "12 files, 12 samples", "ethos-u-vela 4.3.0", "≥ 95.0%"):
            assert fact in variant.inner_text()

    phone = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
    with report_of(browser, built, **phone) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert max(map(int, re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor")))) < 50
    with report_of(browser, built, java_script_enabled=False) as page:
        assert page.locator("g.npu").count() == 6


@pytest.mark.heavy
def test_every_kind_of_failure_is_explained_and_users_text_stays_text(built, browser):
    built.recipe(wrapped(script=f"seq 100; echo '{MARKUP}'; exit 7"), RECIPE_MARKUP)
    built.recipe(DIGITS.replace("0.95", "0.95\nmax_size = '1 kB'"), "limit")
    for name in ("damaged", "newer", "older", "stale", "board"):
        built.recipe(DIGITS, name)
    assert "wrote build/report.html: 2 failed, 6 passed\n" in built.doit("validate", "report", status=2)

    def amend(name, file="manifest.json", **changes):
        manifest = built.manifest(f"{name}/imx93-int8") | changes
        built.write(f"build/{name}/imx93-int8/{file}", json.dumps({k: v for k, v in manifest.items() if v is not ...}))

    built.write("build/damaged/imx93-int8/manifest.json", '{"format": 1, "pass')
    amend("newer", format=2)
    amend("older", built_from=..., examples=..., layer_errors=..., warnings=["few samples\nFix: more", "another"])
    board = {
        "device": {"name": "bench", "contradictions": ["the board refused RESHAPE"]},
        "metrics": {"latency_ms": 1.5},
    }
    amend("board", "device.json", **board, passed=False, failures=["it hung"])
    amend("digits", "device.json", **board, digest="0" * 32)
    built.append('[compiler]\noptimise = "Size"', "recipes/stale.toml")
    built.recipe(DIGITS, "never")
    built.recipe(f"manual = true\n{DIGITS}", "by-hand")
    assert "3 failed, 2 unreadable, 3 passed, 1 not built, 2 stale" in built.doit("report")

    expected = {
        f"{RECIPE_MARKUP}:cpu:int8": [
            RECIPE_MARKUP,
            "exited with status 7",
            "stopped at compile:",
            "cpu-int8/compile.log",
            "70\n71",
            MARKUP,
        ],
        "limit:imx93:int8": ["above max_size", "≤ 1.0 kB, missed"],
        "damaged:imx93:int8": ["is damaged", "Fix: doit validate:damaged:imx93:int8"],
        "newer:imx93:int8": ["from a later modelmake"],
        "older:imx93:int8": ["from an earlier modelmake", "6 of 6 operators", "Drawn from quantized.tflite"],
        "stale:imx93:int8": ["Out of date", "optimise Performance -> Size"],
        "board:imx93:int8": ["“bench”", "it hung", "the board refused RESHAPE", "1.5 ms on the board"],
        "never:imx93:int8": ["Fix: doit validate:never:imx93:int8"],
    }
    with report_of(browser, built) as page:
        assert "Manual, and not built: by-hand" in page.inner_text("main")
        assert "1.5 ms on the board" in card(page, "board:imx93:int8").inner_text()
        assert "compile: sh exited with status 7" in card(page, f"{RECIPE_MARKUP}:cpu:int8").inner_text()
        assert "2 warnings" in card(page, "older:imx93:int8").inner_text()
        assert "on the board" not in card(page, NAME).inner_text()
        assert page.locator("#v3[data-name^=digits]:not([open]) svg").count() == 0
        assert opened(page, NAME).locator("g.npu").count() == 6
        for name, facts in expected.items():
            text = opened(page, name).inner_text()
            assert [fact for fact in facts if fact not in text] == [], text
        page.check("#wrong")
        assert page.locator(".card:visible").count() == 7
        page.fill("#words", "IMX93 lim")
        assert page.locator(".card:visible").count() == page.locator(".variant:visible").count() == 1

    built.edit("exit 7", "exit 8", f"recipes/{RECIPE_MARKUP}.toml")
    built.edit("1 kB", "2 kB", "recipes/limit.toml")
    assert "4 stale" in built.doit("report")


def test_a_refused_node_is_found_from_its_fix_and_a_tensor_named_as_markup_is_text(project, browser):
    model = models.TfliteModel()
    first = model.conv(model.input((1, 8, 8, 4), MARKUP), (1, 8, 8, 4))
    refused = model.op("CUMSUM", [first, model.constant(1)], (1, 8, 8, 4), ("CumsumOptions", {}))
    model.main.tensors[refused].name = f'"></title></svg>{MARKUP}'.encode()
    model.conv(refused, (1, 8, 8, 4), output=f"<!--{MARKUP}")
    model.save(project / "model.tflite")
    np.save(project / "samples.npy", models.noise(4, 8, 8, 4))
    recipe = 'targets = "imx8mp"\nprecision = "fp32"\nsource.path = "model.tflite"\nvalidate.files = "samples.npy"\n'
    for name in "abcde":  # so many that their pictures are packed
        project.recipe(f"{recipe}compiler.host_runtime = false", name)
    project.doit("validate", "report")
    assert (project / "build/report.html").read_text().count("application/gzip") == 2
    with report_of(browser, project) as page:
        variant = opened(page, "c:imx8mp:fp32")
        assert [each.get_attribute("class") for each in variant.locator(".pane g").all()] == [
            "edge",
            "npu",
            "cpu",
            "npu",
            "edge",
        ]
        assert (
            project.manifest("c/imx8mp-fp32")["placement"]["refusals"][0]["fix"]
            in variant.locator(".refusal").inner_text()
        )
        variant.get_by_role("button", name="Find").click()
        assert f'CUMSUM “"></title></svg>{MARKUP}”, on the CPU' in variant.locator(".graph output").inner_text()
        assert f"Input\n{MARKUP} float32" in variant.inner_text()
        assert f"values of <!--{MARKUP}" in variant.locator(".samples").inner_text()
        assert page.locator("script:not([type])").count() == 1


@pytest.mark.heavy
def test_samples_stay_out_of_a_private_report_of_build_folders_and_of_the_remote(built, tmp_path):
    built.doit("report")
    assert "data:image" in everything_in(built)
    built.write("modelmake.toml", "private_samples = true")
    assert "1 stale" in built.doit("report") and "data:image" not in everything_in(built)
    assert "1 passed\n" in built.doit("validate", "report")
    assert "data:image" not in (page := everything_in(built)) and "labelled" not in page
    assert "Left out, since private_samples is set" in page
    (built / "modelmake.toml").unlink()

    remote = servers.Folder(tmp_path / "remote")
    built.modelmake("cache", "push", env=remote.env())
    left = [*remote.files("blobs").values(), *remote.files("entries").values()]
    assert not any(
        b"data:image" in each for each in (*left, *(path.read_bytes() for path in (built / FOLDER).iterdir()))
    )
    clone = built.clone("clone")
    assert clone.ran("validate", "report", env=remote.env()) == []
    assert "data:image" not in (page := everything_in(clone)) and "Not on this machine" in page
    assert 'class="npu"' in page and "SQNR of 6 layers" in page

    clone.doit("clean")
    assert not (clone / "build").exists()


@pytest.mark.heavy
def test_vela_refusals_are_tied_to_nodes_and_targets_share_the_error_by_layer(built, browser):
    built.edit('["imx93"]', '["imx93", "cpu"]')
    built.append('[converter]\ninput_type = "float32"')
    assert built.ran().count("validate/layers") == 1
    manifest = built.manifest()
    assert manifest["layer_errors"]["sqnr_db"][-1] == pytest.approx(manifest["metrics"]["sqnr_db"], abs=3)
    built.doit("report")
    with report_of(browser, built) as page:
        assert opened(page, NAME).locator("g.cpu text:first-of-type").all_text_contents() == ["QUANTIZE"]
    built.edit("0.95", "0.95\nlayer_errors = false")
    assert built.ran("validate", "report") == []
    assert "Not measured: layer_errors is not set" in everything_in(built)


@pytest.mark.heavy
def test_a_detectors_boxes_and_a_segmenters_masks_are_drawn_where_the_person_is(project, shared, browser):
    for name in ("models/version-slim-320.onnx", "models/deeplabv3_257_mv_gpu.tflite", "samples/photos/astronaut.png"):
        shutil.copy(shared / name, project.root)
    common = 'targets = "cpu"\nprecision = "dynamic-int8"\nvalidate.files = "astronaut.png"\n'
    common += "preprocess = {mean = 127, std = 128}\n"
    project.recipe(f'{common}source.path = "version-slim-320.onnx"', "faces")
    project.recipe(f'{common}source.path = "deeplabv3_257_mv_gpu.tflite"', "deeplab")
    project.doit("validate", "report")
    with report_of(browser, project) as page:
        samples = opened(page, "faces:cpu:dynamic-int8").locator(".samples")
        assert "astronaut.png" in samples.inner_text()
        for picture in samples.locator("svg").all():
            x, y, width, height = (
                float(picture.locator("rect").last.get_attribute(key)) for key in ("x", "y", "width", "height")
            )
            assert x < 0.44 * 320 < x + width < 0.6 * 320 and y < 0.23 * 240 < y + height < 0.45 * 240
        source, built, _ = opened(page, "deeplab:cpu:dynamic-int8").locator(".samples svg").all()
        for mask in (pixels_of(each.locator("image").last) for each in (source, built)):
            assert (mask[160, 100], mask[10, 250]) == (15, 0)


@pytest.mark.heavy
def test_a_private_report_names_no_sample_in_a_message_a_log_an_option_or_a_reason(built):
    calibration = built / "data/calibration"
    built.write("scans/Ann Lee/left eye.png", "not a picture")
    built.recipe(DIGITS.replace("data/calibration", "scans"), "unreadable")
    built.write("notes/Bob Ray.txt", "it hurts")
    script = "cat 'notes/Bob Ray.txt' scans/eve.png; echo bob | tr bo BO; exit 1"
    built.recipe(wrapped(script=script, extra='[calibration]\nfiles = "notes"'))
    built.doit("validate", "report", status=3)
    (built / "scans/Ann Lee/left eye.png").unlink()
    (calibration / "a.bmp").rename(calibration / "z (old) Young.bmp")
    secrets = ["Ann Lee", "left eye", "Bob Ray", "eve.png", "\nBOB", "Young", "a.bmp"]
    built.doit("report")
    assert [each for each in secrets if each not in everything_in(built)] == []

    built.doit("report", env={"MODELMAKE_PRIVATE_SAMPLES": "1"})
    page = everything_in(built)
    assert [each for each in secrets if each in page] == []
    for kept in ("(a sample) is not a readable image", "1 file added, 1 file removed", "build/a/cpu-int8/compile.log"):
        assert kept in page


def test_a_project_that_was_never_built_is_told_how_and_six_targets_leave_room_for_its_name(project, browser):
    project.add_digits()
    project.edit('["imx93"]', '["cpu", "imx93", "imx8mp", "ethos-u55-32", "ethos-u55-64", "ethos-u55-128"]')
    assert project.doit("report") == "wrote build/report.html: 6 not built\n"
    with report_of(browser, project, viewport={"width": 1000, "height": 700}) as page:
        assert "Nothing is built yet" in page.inner_text("main")
        assert page.locator(".matrix tbody th").bounding_box()["width"] > 100
        assert page.evaluate("document.documentElement.scrollWidth") == 1000


def test_a_run_that_is_refused_leaves_no_old_page_to_be_taken_for_its_own(project):
    project.recipe(wrapped())
    project.doit("validate", "report")
    project.append("oops = 1", "recipes/a.toml")
    project.doit(status=3)
    assert (project / "build/report.html").exists()
    project.doit("validate", "report", status=3)
    assert not (project / "build/report.html").exists()
