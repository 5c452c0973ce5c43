"""Random ONNX networks build for a CPU and an NPU, and what is delivered gives ONNX Runtime's outputs."""

import json
import re

import numpy as np
import onnx
import pytest

from tests.models import run_in_litert
from tests.random_networks import Network
from tests.translating import run_source

RECIPE = """
targets = ["cpu", "imx93"]
source.path = "{0}.onnx"
calibration.files = "{0}.npz"
validate.files = "{0}-held.npz"
target.cpu.precision = "fp32"
"""
LEAST_DB = {"cpu-fp32": 60, "imx93-int8": 10}


def sqnr_db(network, folder, manifest, samples):
    """Measures the worst output with nothing of ours but the manifest's `axes`."""
    path = folder / ("quantized.tflite" if manifest["measured_on"] == "quantized" else manifest["artifact"])
    (given,), powers = manifest["inputs"], np.zeros((len(manifest["outputs"]), 2))
    for sample in samples[:, None]:
        found = run_in_litert(path, sample.transpose(given["axes"] or range(sample.ndim)))
        for power, want, got, output in zip(
            powers, run_source(network.model, sample), found, manifest["outputs"], strict=True
        ):
            want = want.transpose(output["axes"] or range(want.ndim))
            assert got.shape == want.shape
            power += np.square(want).sum(), np.square(want - got).sum() + 1e-30
    return min(10 * np.log10(signal / noise) for signal, noise in powers)


def built_among(project, seeds):
    """Counts the networks that pass on both targets. Those must be right, and the others must name a layer."""
    networks, built = {f"n{seed}": Network(seed) for seed in seeds}, 0
    for name, network in networks.items():
        onnx.save(network.model, project / f"{name}.onnx")
        np.savez(project / f"{name}.npz", **network.samples(48))
        np.savez(project / f"{name}-held.npz", **network.samples(16))
        project.recipe(RECIPE.format(name), name)
    printed = project.start().communicate()[0]
    assert "Traceback" not in printed
    for name, network in networks.items():
        passed, (fresh,) = [], network.samples(8).values()
        for variant, least in LEAST_DB.items():
            manifest = json.loads((project / f"build/{name}/{variant}/manifest.json").read_text())
            passed.append(manifest["passed"])
            if manifest["passed"]:
                assert sqnr_db(network, project / f"build/{name}/{variant}", manifest, fresh) > least, (name, variant)
                continue
            said = re.search(rf":{name}:{variant.replace('-', ':')} failed: .*\n(?:  .*\n)*", printed)[0]
            print(said)
            tensors = (output for node in network.model.graph.node for output in node.output)
            assert any(f'"{each}' in said for each in tensors if not each.startswith("y")), said
        built += all(passed)
    print(f"{built} of {len(networks)} networks built")
    return built


def test_a_few_random_networks_build(project):
    assert built_among(project, range(4)) == 4


@pytest.mark.heavy
def test_some_more_random_networks_build(project):
    assert built_among(project, range(4, 30)) >= 24


@pytest.mark.heavy
@pytest.mark.exhaustive
def test_nine_in_ten_random_networks_build(project):
    assert built_among(project, range(300)) >= 270
