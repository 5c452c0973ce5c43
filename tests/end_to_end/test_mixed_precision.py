"""Layers kept at 16 bits or in float, and the ranking that finds which."""

import numpy as np
import pytest

from tests.models import TfliteModel, noise, run_in_litert
from toolchains.formats.tflite import reader

heavy = pytest.mark.heavy
SHAPE = (1, 6, 6, 8)
SAMPLES = noise(20, *SHAPE[1:])
RANKER = """
from dataclasses import replace

from toolchains.driver import Driver
from toolchains.steps import samples


def validate(job, model, options):
    prepared = samples.prepare(job, job.after("export"), job.variant.measuring).outputs["samples.bin"]
    return replace(model, metrics={"layers": list(job.after("quantize").rank_layers(job, prepared))})


DRIVER = Driver(steps={"validate": validate})
"""
_CONV = ("Conv2DOptions", {"strideH": 1, "strideW": 1})


def planted(project):
    """Five convolutions. "loud" makes one channel 300 times the others, and "quiet" scales it back."""
    model = TfliteModel()
    given, gains = model.input(SHAPE), np.array([300] + [1] * 7, np.float32)
    for seed, name in enumerate(("first", "second", "loud", "quiet", "y")):
        weights = np.linalg.qr(noise(8, 8, seed=seed))[0].reshape(8, 1, 1, 8)
        if name == "loud":
            weights = weights * gains.reshape(8, 1, 1, 1)
        if name == "quiet":
            weights = weights * (np.arange(8) > 0)
            given = model.op("TRANSPOSE", [given, model.constant([0, 2, 1, 3])], SHAPE)
        inputs = [given, model.constant(weights.astype(np.float32)), model.constant(noise(8, seed=seed) / 4)]
        given = model.op("CONV_2D", inputs, SHAPE, _CONV, "y" if name == "y" else None)
        model.main.tensors[given].name = name.encode()
    model.save(project / "m.tflite")


def classifier(project):
    model = TfliteModel()
    logits = model.op(
        "RESHAPE", [model.conv(model.conv(model.input(SHAPE), SHAPE), SHAPE), model.constant([36, 8])], (36, 8)
    )
    model.op("SOFTMAX", [logits], (36, 8), ("SoftmaxOptions", {"beta": 1.0}), "y")
    model.save(project / "m.tflite")


def build(project, *lines, target="cpu", precision="int8", ranked=False, status=0):
    np.save(project / "samples.npy", SAMPLES)
    project.write("plug/ranker.py", RANKER)
    project.write("plug/ranker-1.dist-info/METADATA", "Name: ranker\nVersion: 1\n")
    project.write("plug/ranker-1.dist-info/entry_points.txt", "[modelmake.drivers]\nranker = ranker:DRIVER\n")
    head = [f'targets = "{target}"', f'precision = "{precision}"', 'source.path = "m.tflite"']
    head += ['calibration.files = "samples.npy"', 'validate.driver = "ranker"' * ranked]
    project.recipe("\n".join([*head, "[converter]", *lines]))
    printed = project.doit(status=status, env={"PYTHONPATH": str(project / "plug")})
    return " ".join(printed.split()) if status else project.manifest(f"a/{target}-{precision}")


def sqnr_db(project, folder="cpu-int8"):
    paths = (project / "m.tflite", project / f"build/a/{folder}/quantized.tflite")
    want, got = (np.array([run_in_litert(path, each[None])[0] for each in SAMPLES]) for path in paths)
    return 10 * np.log10(np.square(want).sum() / np.square(want - got).sum())


def types(project, op="CONV_2D", folder="cpu-int8", of=lambda node: node.output):
    return [
        of(node).dtype for node in reader.view(project / f"build/a/{folder}/quantized.tflite").nodes if node.op == op
    ]


def float_warnings(manifest):
    return [each for each in manifest["warnings"] if "in float" in each]


@pytest.mark.heavy
def test_the_ranking_finds_a_planted_fault_and_keeping_those_layers_at_16_bits_cures_it(project):
    planted(project)
    ranking = build(project, "escalate = false", ranked=True)["metrics"]["layers"]
    assert {each["name"] for each in ranking[:2]} == {"loud", "quiet"}
    assert (ranking[1]["op"], ranking[1]["sqnr_db"] < 10, ranking[2]["sqnr_db"] > 30) == ("CONV_2D", True, True)
    assert sqnr_db(project) < 10

    manifest = build(project, f"keep_16bit = {[each['name'] for each in ranking[:2]]}")
    assert types(project) == ["int8", "int8", "int16", "int16", "int8"]
    assert types(project, "TRANSPOSE") == ["int16"]
    assert (manifest["precision"], manifest["metrics"]["sqnr_db"] > 28) == ("int8", True)
    assert 'kept 3 layers at 16 bits: CONV_2D "loud", TRANSPOSE' in manifest["rewrites"][-1]


@heavy
def test_the_ranking_is_cached_outlives_the_compiler_and_leaves_out_what_is_in_float(project):
    planted(project)
    ranking = build(project, 'keep_float = ["loud", "quiet"]', target="imx93", ranked=True)["metrics"]["layers"]
    assert sorted(each["name"] for each in ranking) == ["first", "second", "y"]
    build(project, 'keep_float = ["quiet", "loud"]', "timeout = 99", target="imx93", ranked=True)
    assert not [each for each in project.actions() if each["outcome"] == "ran"]


@heavy
def test_layers_kept_in_float_do_not_change_the_precision_or_get_a_warning(project):
    planted(project)
    manifest = build(project, 'keep_float = ["second", "l?ud", "qui*"]')
    assert types(project) == ["int8", "float32", "float32", "float32", "int8"]
    assert (manifest["precision"], float_warnings(manifest)) == ("int8", [])
    assert manifest["metrics"]["sqnr_db"] > 28
    assert manifest["rewrites"][-1].startswith('kept 4 layers in float: CONV_2D "second"')


@heavy
def test_vela_puts_16_bit_layers_on_the_npu_and_float_ones_on_the_cpu(project):
    planted(project)
    placement = build(project, 'keep_16bit = ["loud", "quiet"]', target="imx93")["placement"]
    assert (placement["cpu_ops"], placement["partitions"]) == (0, 1)
    placement = build(project, 'keep_float = ["loud", "quiet"]', target="imx93")["placement"]
    assert (placement["cpu_ops"], placement["partitions"]) == (5, 2)


@heavy
@pytest.mark.parametrize(("precision", "edges"), [("int8", "int8"), ("uint8", "uint8"), ("int8", "float32")])
@pytest.mark.parametrize(("option", "dtype"), [("keep_16bit", "int16"), ("keep_float", "float32")])
def test_the_edges_keep_their_types_beside_kept_layers(project, precision, edges, option, dtype):
    classifier(project)
    lines = f'{option} = ["Softmax", "t3"]', f'input_type = "{edges}"', f'output_type = "{edges}"'
    manifest = build(project, *lines, precision=precision)
    folder = f"cpu-{precision}"
    assert types(project, "SOFTMAX", folder) + types(project, folder=folder) == [dtype, dtype, "int8"]
    assert [manifest[side][0]["dtype"] for side in ("inputs", "outputs")] == [edges, edges]
    assert (manifest["outputs"][0]["scale"] or 0) < 1 / 254
    assert (manifest["precision"], manifest["metrics"]["sqnr_db"] > 25) == (precision, True)


@heavy
@pytest.mark.parametrize(("precision", "narrow"), [("dynamic-int8", "int8"), ("int16x8", "int8"), ("fp16", "widened")])
def test_keep_float_spares_a_layers_weights_at_every_precision(project, precision, narrow):
    planted(project)
    lines = 'keep_float = ["loud"]', "[validate]", 'waive = ["accuracy-drop"]'
    assert build(project, *lines, precision=precision)["precision"] == precision
    nodes = reader.view(project / f"build/a/cpu-{precision}/quantized.tflite").nodes
    weights = ["widened" if each.input(1).widened else each.input(1).dtype for each in nodes if each.op == "CONV_2D"]
    assert weights == [narrow, narrow, "float32", narrow, narrow]


@heavy
def test_an_entry_that_matches_nothing_or_everything_is_a_mistake(project):
    planted(project)
    printed = build(project, 'keep_float = ["qiuet"]', status=3)
    assert '"qiuet" in keep_float matches no layer and no operator type. Did you mean "quiet"?' in printed
    assert 'Did you mean "CONV_2D"?' in build(project, 'keep_16bit = ["conv"]', status=3)
    assert 'set precision = "int16x8"' in build(project, 'keep_16bit = ["conv_2d"]', status=3)
