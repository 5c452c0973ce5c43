"""Shows that a build's peak memory does not grow with the number of samples."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.measure import build, write_project

SHAPE = (1, 3, 128, 128)
RECIPE = """
targets = ["cpu"]
source.path = "model.onnx"
calibration.files = "samples.npy"
converter.calibration_method = "percentile"
"""


def write_model(path: Path) -> None:
    kernel = np.random.default_rng(0).normal(size=(4, 3, 3, 3)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "kernel"], ["y"], kernel_shape=[3, 3])],
        "model",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, SHAPE)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(kernel, "kernel")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def write_samples(path: Path, count: int) -> None:
    """One at a time, because a child's peak memory starts from its parent's."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (count, *SHAPE[1:])}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(count):
            file.write(random.random(SHAPE, np.float32).tobytes())


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        write_project(project, model=RECIPE)
        write_model(project / "model.onnx")
        write_samples(project / "samples.npy", 2)
        build(project)  # installs and converts, which would hide the rest
        for count in (50, 5000):
            write_samples(project / "samples.npy", count)
            size = (project / "samples.npy").stat().st_size / 1e6
            print(f"{count} samples ({size:.0f} MB): peak memory {build(project).megabytes:.0f} MB")


if __name__ == "__main__":
    main()
