"""Writes and opens the report of 500 variants, each with a graph of 450 operators and pictures that no other shares."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from playwright.sync_api import sync_playwright

from benchmarks.measure import build, write_project
from cache import layout
from cache.digest import digest_bytes

VARIANTS, BLOCKS, SIDE, RUNS = 500, 150, 224, 5
RECIPE = """
targets = "cpu"
source.path = "model.onnx"
preprocess.std = 255
calibration.files = "photos"
validate.waive = ["default-accuracy"]
"""
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def write_inputs(project: Path) -> None:
    random, nodes, weights = np.random.default_rng(0), [], []
    for block in range(BLOCKS):
        weights.append(numpy_helper.from_array(random.normal(0, 0.05, (3, 3, 1, 1)).astype(np.float32), f"w{block}"))
        nodes += [
            helper.make_node("Conv", [f"x{block}", f"w{block}"], [f"mixed{block}"], kernel_shape=[1, 1]),
            helper.make_node("Tanh", [f"mixed{block}"], [f"bent{block}"]),
            helper.make_node("Add", [f"x{block}", f"bent{block}"], [f"x{block + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(f"x{each}", TensorProto.FLOAT, (1, 3, SIDE, SIDE)) for each in (0, BLOCKS)
    )
    graph = helper.make_graph(nodes, "deep", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), project / "model.onnx")
    (project / "photos").mkdir()
    for number in range(10):
        blotches = Image.fromarray(random.integers(0, 256, (SIDE // 8, SIDE // 8, 3), np.uint8))
        blotches.resize((SIDE, SIDE)).save(project / f"photos/{number}.png")


def multiply(project: Path) -> None:
    """Copies of the one that was built. Spaces at the ends of their files give them digests of their own."""
    first = project / "build/r0/cpu-int8"
    text = (first / "manifest.json").read_text()
    manifest = json.loads(text)
    model = (first / "quantized.tflite").read_bytes()
    examples = (project / "store" / layout.path_of(layout.BLOBS, manifest["examples"]["digest"])).read_bytes()
    for number in range(1, VARIANTS):
        (project / f"recipes/r{number}.toml").write_text(RECIPE)
        (folder := project / f"build/r{number}/cpu-int8").mkdir(parents=True)
        own_model, own_examples = (each + b" " * number for each in (model, examples))
        (folder / "quantized.tflite").write_bytes(own_model)
        (blob := project / "store" / layout.path_of(layout.BLOBS, digest_bytes(own_examples))).parent.mkdir(
            exist_ok=True
        )
        blob.write_bytes(own_examples)
        own = text.replace(digest_bytes(model), digest_bytes(own_model))
        (folder / "manifest.json").write_text(own.replace(digest_bytes(examples), blob.name))


def browse(page_file: Path) -> tuple[float, ...]:
    """Seconds until the matrix shows, until all has loaded, and from a click until a variant's pictures show."""
    painting, loading, opening = [], [], []
    drawn = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for _ in range(RUNS):
            page = browser.new_page()
            page.goto(page_file.as_uri())
            loading.append(page.evaluate(drawn) / 1000)
            painting.append(page.evaluate("performance.getEntriesByName('first-contentful-paint')[0].startTime") / 1000)
            clicked = page.evaluate("document.querySelectorAll('.card')[250].click(), performance.now()")
            page.wait_for_selector("#v250 .pane g", state="attached")
            opening.append((page.evaluate(drawn) - clicked) / 1000)
            page.close()
    return tuple(map(statistics.median, (painting, loading, opening)))


if __name__ == "__main__":
    if not shutil.which("chromium"):
        print("report: not measured, since chromium is not on PATH")
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch)
        write_project(project, r0=RECIPE)
        write_inputs(project)
        build(project)
        multiply(project)
        started, env = time.perf_counter(), os.environ | {"MODELMAKE_CACHE_DIR": str(project / "store")}
        subprocess.run([sys.executable, "-m", "doit", "report"], cwd=project, env=env, check=True, capture_output=True)
        writing, file = time.perf_counter() - started, project / "build/report.html"
        painting, loading, opening = browse(file)
        print(
            f"report of {VARIANTS} variants: {file.stat().st_size / 1e6:.1f} MB, written in {writing:.1f} s, shown in "
            f"{painting:.2f} s, loaded in {loading:.2f} s, a variant opened in {opening:.2f} s (medians of {RUNS})"
        )
