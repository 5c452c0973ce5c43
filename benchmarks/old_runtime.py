"""Times YOLOv8n for an i.MX 93 and a VOXL 2, whose TFLite 2.8 is slow, with the spot check and without it.

It does so with the stronger steps of quantizing, and then without them.

python -m benchmarks.old_runtime [--data FOLDER]
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from benchmarks.measure import build, compared, write_project
from benchmarks.zoo.models import Folders, Unavailable

_RECIPE = """
targets = ["imx93", "voxl2-nnapi"]
source.path = "model.tflite"
calibration.files = "coco/images/train"
converter.escalate = {}
validate = {{ files = "coco/images", waive = ["accuracy-drop"] }}
target.voxl2-nnapi.compiler.spot_check = {}
"""


def seconds(folders: Folders, escalate: bool, spot_check: bool) -> float:
    with tempfile.TemporaryDirectory() as name:
        write_project(project := Path(name), yolo=_RECIPE.format(*map(json.dumps, (escalate, spot_check))))
        shutil.copyfile(folders.in_data("models/yolov8n_int8_224.tflite"), project / "model.tflite")
        (project / "coco").symlink_to(folders.in_data("labelled/coco"))
        cost = build(project)
        manifest = json.loads((project / "build/yolo/voxl2-nnapi-int8/manifest.json").read_text())
        metrics = manifest["metrics"]
        print(f"{metrics['map']:.3f} mAP on {metrics['samples']} pictures, in {manifest['measured_in']}", flush=True)
        return cost.seconds


if __name__ == "__main__":
    Folders.add_flags(parser := argparse.ArgumentParser(description=__doc__))
    given = parser.parse_args()
    try:
        ways = {"modelmake": True, "TFLite 2.8 on every picture": False}
        for steps, escalate in (("with", True), ("without", False)):
            times = {way: [seconds(Folders(given.folder, given.data), escalate, each)] for way, each in ways.items()}
            print(compared(f"YOLOv8n for imx93 and voxl2-nnapi, {steps} the stronger steps", times), flush=True)
    except Unavailable as lack:
        print(f"skipped: {lack}")
