"""Sources that need TensorFlow."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.models import noise
from toolchains.formats.tflite import graph, reader

pytestmark = pytest.mark.heavy

SAVE_MODELS = """
import keras, tf_keras

def two_ways(k):
    first, second = k.Input((6, 6, 3), name="zebra"), k.Input((4,), name="apple")
    features = k.layers.BatchNormalization()(k.layers.Conv2D(4, 3, name="conv")(first))
    pooled = k.layers.Dropout(0.5)(k.layers.GlobalAveragePooling2D()(features))
    outputs = [k.layers.Dense(5, name="yak")(pooled + second), k.layers.Dense(2, name="bee")(second)]
    return k.Model([first, second], outputs)

two_ways(keras).save("new.keras")
two_ways(keras).export("saved")
two_ways(tf_keras).save("old.keras")
two_ways(tf_keras).save("old.h5")
keras.Sequential([keras.Input((4,), name="apple"), keras.layers.Dense(3, name="yak")]).save("new.h5")
tf_keras.Sequential([tf_keras.layers.LSTM(4, input_shape=(5, 3)), tf_keras.layers.Dense(3)]).save("loop.h5")
both_ways = keras.layers.Bidirectional(keras.layers.GRU(4, return_sequences=True))
keras.Sequential([keras.Input((5, 3)), both_ways, keras.layers.LSTM(3)]).save("loops.keras")
two_ways(tf_keras).save_weights("weights.h5")
"""


def test_every_kind_of_tensorflow_model_builds_and_keeps_its_names(project):
    project.write("cut.h5", b"\x89HDF\r\n\x1a\n")
    assert "cut.h5 is truncated" in project.modelmake("init", "cut.h5", status=3)
    python = max(Path(os.environ["MODELMAKE_ENVS_DIR"]).glob("tensorflow-*/bin/python"), key=os.path.getctime)
    subprocess.run([python, "-c", SAVE_MODELS], cwd=project.root, check=True)
    assert "holds weights, but no model" in project.modelmake("init", "weights.h5", status=3)

    np.savez(project / "samples.npz", zebra=noise(30, 6, 6, 3), apple=noise(30, 4))
    np.save(project / "steps.npy", noise(30, 5, 3))
    for source in ("new.keras", "old.keras", "old.h5", "new.h5", "saved", "loop.h5", "loops.keras"):
        samples = "steps.npy" if source.startswith("loop") else "samples.npz"
        project.recipe(
            f'targets = "cpu"\nsource.path = "{source}"\ncalibration.files = "{samples}"\nvalidate.min_sqnr_db = 25'
            f'\nvalidate.files = "{samples}"',
            source,
        )
    project.doit()

    def names(source):
        manifest = project.manifest(f"{source}/cpu-int8")
        return [(each["name"], each["shape"][-1]) for each in manifest["inputs"] + manifest["outputs"]]

    for source in ("new.keras", "old.keras", "old.h5"):
        assert names(source) == [("zebra", 3), ("apple", 4), ("yak", 5), ("bee", 2)]
    for source in ("loop.h5", "loops.keras"):
        built = reader.view(project / f"build/{source}/cpu-int8/{source}.tflite")
        assert graph.unquantized(built) == [] and not built.inner
        assert {node.op for node in built.nodes} >= {"FULLY_CONNECTED", "LOGISTIC", "TANH"}
    assert names("new.h5") == [("apple", 4), ("yak", 3)]
    assert names("saved") == [("apple", 4), ("zebra", 3), ("output_0", 5), ("output_1", 2)]

    project.modelmake("init", "new.keras", "--samples", "samples.npz")
    assert "zebra = [1, 6, 6, 3], apple = [1, 4]" in (project / "recipes/new.toml").read_text()
