"""Stands in for rknnlite.api inside a package. It gives the expected outputs, if it is given the sample's pixels."""

from pathlib import Path

import numpy as np
from PIL import Image


class RKNNLite:
    def load_rknn(self, path):
        self.sample = Path(path).with_name("sample")
        return 0 if Path(path).read_bytes().startswith(b"RKNN") else -1

    def init_runtime(self):
        return 0

    def inference(self, inputs):
        pixels = np.atleast_3d(Image.open(self.sample / "input.png"))[None]
        assert inputs[0].dtype == np.uint8 and np.array_equal(inputs[0], pixels)
        return [np.load(path) for path in sorted(self.sample.glob("expected-*.npy"))]
