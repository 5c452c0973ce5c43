"""Times a build from an empty cache against a plain script that calls such tools once for each target."""

import json
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from benchmarks import network
from benchmarks.measure import build, compared, run, write_project
from buildsys.execute.environments import Environments
from buildsys.project import pins, plan
from buildsys.project.problems import Problems
from toolchains.vendors.arm.vela import ENVIRONMENTS

FOLDERS = ("calibration", "holdout")
NPUS = {"imx93": ("ethos-u65-256", "4.3.0"), "ethos-u55-128": ("ethos-u55-128", "5.2.0"), "imx8mp": None, "cpu": None}
"""The targets, each with what Vela calls it and its version of Vela, if Vela compiles for it."""
_RECIPE = """
targets = {}
source.path = "network.onnx"
preprocess = {{ std = 255, resize = "stretch" }}
calibration.files = "calibration"
converter.escalate = false
validate = {{ files = "holdout", task = "generic", min_sqnr_db = 10, waive = ["few-samples"] }}
"""


def with_modelmake(project: Path, targets: Sequence[str]) -> float:
    for folder in ("store", "build", ".modelmake"):
        shutil.rmtree(project / folder, ignore_errors=True)
    (project / "recipes/network.toml").write_text(_RECIPE.format(json.dumps(targets)))
    return build(project).seconds


def by_hand(project: Path, targets: Sequence[str]) -> float:
    with closing(Environments(plan.load_without_recipes(project, Problems()))) as environments:
        names = ("samples", "onnx2tf", "ai-edge-quantizer")
        samples, onnx2tf, quantizer = (environments.python(pins.environments()[each], print) for each in names)
        velas = {target: environments.python(ENVIRONMENTS[npu[1]], print) for target, npu in NPUS.items() if npu}
    script, seconds = Path(__file__).with_name("by_hand.py"), 0.0
    for target in targets:
        steps: list[list[str | Path]] = [
            [samples, "-I", script, "prepare", str(network.SIZE), *(project / folder for folder in FOLDERS)],
            [onnx2tf, "-I", script, "convert", "network.onnx"],
            [quantizer, "-I", script, "quantize", "converted/network_float32.tflite"],
            [onnx2tf, "-I", script, "compare", project / "network.onnx"],
        ]
        if npu := NPUS[target]:
            steps.append([velas[target], "-m", "ethosu.vela", f"--accelerator-config={npu[0]}", "quantized.tflite"])
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(project / "network.onnx", folder)
            seconds += sum(run(step, Path(folder)).seconds for step in steps)
    return seconds


def measure(project: Path, photos: int, runs: int) -> None:
    write_project(project)
    network.write_model(project / "network.onnx")
    for seed, folder in enumerate(FOLDERS):
        network.write_photos(project / folder, photos, seed)
    with_modelmake(project, list(NPUS))  # installs the tools
    for case, targets in (("one target", ["imx93"]), ("four targets", list(NPUS))):
        ours, theirs = zip(
            *((with_modelmake(project, targets), by_hand(project, targets)) for _ in range(runs)), strict=True
        )
        print(
            compared(f"cold build, {photos} + {photos} photos, {case}", {"modelmake": ours, "script": theirs}),
            flush=True,
        )


if __name__ == "__main__":
    for count in (8, 100):
        with tempfile.TemporaryDirectory() as name:
            measure(Path(name), count, int(sys.argv[1]) if sys.argv[1:] else 3)
