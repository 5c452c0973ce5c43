"""What the real tools make, checked from outside."""

import shutil

import numpy as np
import pytest
import xxhash

from tests.models import run_in_litert
from tests.project import EXAMPLE, ROOT
from toolchains.formats.tflite import file, reader


def accuracy_in_litert(path):
    holdout = np.load(EXAMPLE / "holdout.npz")
    scores = [run_in_litert(path, (image / 255).reshape(1, 8, 8, 1))[0] for image in holdout["image"]]
    return np.mean(np.argmax(scores, axis=-1).ravel() == holdout["labels"])


def test_the_example_builds_and_its_manifest_tells_the_truth(built):
    shutil.rmtree(built / "recipes")
    shutil.copytree(ROOT / "recipes", built / "recipes")
    printed = built.doit()
    manifest, folder = built.manifest(), built / "build/digits/imx93-int8"
    assert manifest["digest"] == xxhash.xxh3_128_hexdigest((folder / manifest["artifact"]).read_bytes())
    assert [node.op for node in reader.view(str(folder / "digits.tflite")).nodes] == ["ethos-u"]
    assert manifest["placement"] == {
        **{"evidence": "compiler", "loads": True, "accelerator_ops": 6},
        **{"cpu_ops": 0, "partitions": 1, "refusals": [], "mac_share": 1, "errors": []},
    }
    assert manifest["inputs"] == [
        {
            **{"name": "image", "shape": [1, 8, 8, 1], "dtype": "int8", "axes": [0, 2, 3, 1]},
            **{"scale": pytest.approx(1 / 255), "zero_point": -128},
        }
    ]
    metrics = manifest["metrics"]
    assert metrics["top1_accuracy"] == accuracy_in_litert(built / "build/digits/cpu-int8/digits.tflite") > 0.97
    assert metrics["npu_cycles"] > 0 < metrics["sram_bytes"]
    assert f"{metrics['top1_accuracy']:.1%} top-1 [" in printed
    assert f"n=450] (source {metrics['source_top1_accuracy']:.1%})" in printed
    manual = (ROOT / "docs/building.md").read_text()
    assert next(line for line in printed.splitlines() if line.startswith("variant ")) in manual
    assert f"{metrics['source_top1_accuracy']:.1%} of {metrics['samples']} held-out" in manual
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [field for field in (*manifest, *manifest["placement"]) if f"`{field}`" not in pages] == []


@pytest.mark.heavy
def test_every_precision_gives_those_tensors_and_keeps_the_accuracy(built):
    edges = {"fp32": "float32", "fp16": "float32", "dynamic-int8": "float32", "uint8": "uint8", "int16x8": "int16"}
    built.edit('["imx93"]', f'["cpu", "imx93"]\nprecision = {list(edges)}')
    built.append('[target.imx93]\nprecision = ["uint8", "int16x8"]\nvalidate.max_cpu_ops = 0')
    built.doit()
    for precision, dtype in edges.items():
        manifest = built.manifest(f"digits/cpu-{precision}")
        assert manifest["precision"] == precision
        assert [(each["name"], each["dtype"]) for each in manifest["inputs"] + manifest["outputs"]] == [
            ("image", dtype),
            ("scores", dtype),
        ]
        assert accuracy_in_litert(built / f"build/digits/cpu-{precision}/digits.tflite") > 0.97


def weight_scales(path):
    model = file.load(str(path))
    main = model.subgraphs[0]
    weighted = [each for each in main.operators if file.op_name(model, each) in ("CONV_2D", "FULLY_CONNECTED")]
    return [len(file.scales_of(main.tensors[each.inputs[1]])) for each in weighted]


def test_dense_layers_get_one_scale_unless_asked(built):
    quantized = built / "build/digits/imx93-int8/quantized.tflite"
    assert weight_scales(quantized) == [16, 32, 1]
    built.append("[converter]\nper_channel_dense = true")
    built.doit("quantize")
    assert weight_scales(quantized) == [16, 32, 10]
    built.append("per_channel = false")
    built.doit("quantize")
    assert weight_scales(quantized) == [1, 1, 1]


def test_float_edges_are_counted_on_the_cpu_and_the_limit_says_what_to_do(built):
    built.append('max_cpu_ops = 0\n[converter]\ninput_type = "float32"\noutput_type = "uint8"')
    printed = built.doit(status=1)
    assert "cpu_ops is 1, above max_cpu_ops = 0" in printed
    assert "use integer input_type" in printed
    assert [each["op"] for each in built.manifest()["placement"]["refusals"]] == ["QUANTIZE"]
    assert built.manifest()["outputs"][0]["dtype"] == "uint8"


def test_a_quantized_source_passes_through_with_no_calibration(built):
    shutil.copy(built / "build/digits/imx93-int8/quantized.tflite", built / "given.tflite")
    built.recipe(
        'targets = "cpu"\nprecision = ["int8", "uint8"]\nsource.path = "given.tflite"\npreprocess.std = 255\n'
        'validate = { files = "data/holdout.npz", min_top1_accuracy = 0.97, min_top1_agreement = 1 }'
    )
    assert "quantize/quantize" not in built.ran("a")
    assert (built / "build/a/cpu-int8/a.tflite").read_bytes() == (built / "given.tflite").read_bytes()
    assert built.manifest("a/cpu-uint8")["inputs"][0]["dtype"] == "uint8"


@pytest.mark.heavy
def test_an_fp16_source_can_become_int8(built):
    built.append('[target.cpu]\nprecision = "fp16"')
    built.edit('["imx93"]', '["cpu"]')
    built.doit()
    shutil.copy(built / "build/digits/cpu-fp16/digits.tflite", built / "half.tflite")
    built.edit("models/digits.onnx", "half.tflite")
    built.edit('precision = "fp16"', 'precision = "int8"')
    built.doit()
    assert accuracy_in_litert(built / "build/digits/cpu-int8/digits.tflite") > 0.97
    assert weight_scales(built / "build/digits/cpu-int8/digits.tflite") == [16, 32, 1]
