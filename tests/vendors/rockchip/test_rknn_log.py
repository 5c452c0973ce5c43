"""The parts of the Rockchip driver that need no toolkit. The logs keep the format of rknn-toolkit2 2.5.0."""

import json
import socket
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.project import ROOT
from toolchains.errors import ToolFailure
from toolchains.formats.tflite.flatbuffer import Damaged
from toolchains.vendors.rockchip.rknn import file, log, toolkit, worker
from toolchains.vendors.rockchip.rknn.log import doubts, placement

PRINTED = """\
\x1b[1;33mW\x1b[0m \x1b[1;33mload_onnx: The config.mean_values is None, zeros will be set for input 0!\x1b[0m
I Quantizating :   0%|      | 0/7 [00:00<?, ?it/s]\rI Quantizating : 100%|██████| 7/7 [00:00<00:00, 96.71it/s]
D RKNN: [17:48:44.701] >>>>>> start: OpEmit
E RKNN: [17:48:44.705] Unkown op target: 0
D RKNN: [17:48:44.709]                    Network Layer Information Table
D RKNN: [17:48:44.709] ID OpType DataType Target InputShape OutputShape Cycles(DDR/NPU/Total) RW(KB) FullName
D RKNN: [17:48:44.709] 0  InputOperator  INT8    CPU  \\                   (1,3,8,8)  0/0/0       0  InputOperator:x
D RKNN: [17:48:44.709] 1  ConvRelu       INT8    NPU  (1,3,8,8),(4,3,3,3) (1,4,8,8)  87/576/576  1  Conv:/a/conv:0
D RKNN: [17:48:44.709] 2  MaxPool        INT8    NPU  (1,4,8,8)           (1,4,1,1)  0/0/0       1  MaxPool:pool
D RKNN: [17:48:44.709] 3  Sign           INT8    CPU  (1,4,1,1)           (1,4,1,1)  0/0/0       1  Sign:d
D RKNN: [17:48:44.709] 4  exSoftmax13    FLOAT16 NPU  (1,4,1,1)           (1,4,1,1)  0/0/0       1  exSoftmax13:e
D RKNN: [17:48:44.709] 5  Reshape        FLOAT16 CPU  (1,4,1,1),(2)       (1,4)      0/0/0       0  Reshape:y_rs
D RKNN: [17:48:44.709] 6  OutputOperator FLOAT16 CPU  (1,4)               \\          0/0/0       0  OutputOperator:y
D RKNN: [17:48:44.712]                    Feature Tensor Information Table
D RKNN: [17:48:44.712] 1  ConvRelu       Input   NPU  NC1HWC2 (1,3,8,8) (1,1,8,8,3) | 0x00000000 0x00000380 0x00000380
"""
LOG = log.tidy(PRINTED)
SETTINGS = {"chip": "rk3588", "inputs": [{"name": "a"}, {"name": "b"}], "outputs": [{"name": "y"}]}
COMPILED = file.Compiled("rk3588", "2.5.0", SETTINGS["inputs"], SETTINGS["outputs"], {"a": (0.5,), "w": (0.1, 0.2)})


def test_the_log_is_kept_without_colours_times_and_progress():
    assert LOG.splitlines()[:2] == [
        "W load_onnx: The config.mean_values is None, zeros will be set for input 0!",
        "E RKNN: Unkown op target: 0",
    ]


def test_only_the_table_of_layers_is_read():
    layers = log.layers(LOG)
    assert len(layers) == 7 and layers[1][:4] == ("ConvRelu", "INT8", "NPU", "/a/conv:0")
    assert log.layers(LOG.replace("Network Layer", "Other")) == []


def test_inputs_and_outputs_are_neither_refusals_nor_npu_work():
    placed = placement(log.layers(LOG), remove_reshape=False)
    assert (placed["accelerator_ops"], placed["cpu_ops"], placed["partitions"]) == (3, 2, 2)
    assert placed["mac_share"] == 1 and log.layers(LOG)[1].macs == 4 * 8 * 8 * 27
    assert placement(log.layers(LOG.replace("ConvRelu       INT8    NPU", "Conv INT8 CPU")), False)["mac_share"] == 0
    assert [(each["op"], each["name"]) for each in placed["refusals"]] == [("Sign", "d"), ("Reshape", "y_rs")]


@pytest.mark.parametrize("already", [False, True])
def test_remove_reshape_is_advised_only_where_it_would_help(already):
    refusals = placement(log.layers(LOG), already)["refusals"]
    assert ["remove_reshape" in each["fix"] for each in refusals] == [False, not already]


def test_a_cpu_operator_that_the_runtime_may_lack_is_named():
    (doubt,) = doubts(log.layers(LOG))
    assert "lists Sign as not supported" in doubt
    assert doubts(log.layers(LOG.replace("Sign", "Sin"))) == []


def test_errors_that_the_compiler_goes_on_after_are_found_but_for_the_harmless_one():
    assert log.compiler_errors(LOG) == []
    error = "Conv Not Support u8->i16 For Now"
    assert log.compiler_errors(log.tidy(PRINTED + f"E RKNN: [17:53:21.389] {error}\n" * 2)) == [error]


def test_a_return_of_minus_one_is_a_failure_in_the_tools_own_words():
    with pytest.raises(SystemExit) as stop:
        toolkit._call(SimpleNamespace(build=lambda: -1), "build")
    assert "failed: build: it returned -1\n" in worker.failure(1, f"{LOG}\n{stop.value}")
    said = "E build: The input 0 of NonZero('y') need to be constant!"
    said = log.tidy(f"E build: Traceback (most recent call last):\n{said}")
    assert "failed: build: The input 0 of NonZero('y')" in worker.failure(1, f"{LOG}\n{said}\n{stop.value}")


def test_a_crash_names_its_signal():
    assert "signal 11" in worker.failure(-11, LOG)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"chip": "rk3566"}, "built int8 for rk3566, not int8 for rk3588"),
        ({"scales": {}}, "built fp16 for rk3588, not int8"),
        ({"inputs": SETTINGS["inputs"][::-1]}, "changed the model's inputs"),
        ({"outputs": []}, "changed the model's outputs"),
    ],
)
def test_a_file_that_is_not_what_was_asked_for_is_refused(change, message):
    worker.verify(COMPILED, "int8", SETTINGS)
    with pytest.raises(ToolFailure, match=message):
        worker.verify(replace(COMPILED, **change), "int8", SETTINGS)


@pytest.mark.parametrize(
    ("scales", "alike"),
    [({"w": (0.1, 0.200001)}, True), ({"w": (0.1, 0.21)}, False), ({"w": (0.1,)}, False), ({"v": (1.0,)}, False)],
)
def test_a_second_build_stands_for_the_first_only_with_the_same_scales(scales, alike):
    assert COMPILED.is_quantized_like(replace(COMPILED, scales=COMPILED.scales | scales)) is alike


@pytest.mark.parametrize("data", [b"", b"TFL3" * 40, b"RKNN" + bytes(200), b"RKNN" + bytes(68) + b"{}"])
def test_other_bytes_are_not_a_model(data):
    with pytest.raises(Damaged):
        file.read(data)


def test_the_toolkit_can_start_no_program_and_open_no_connection():
    script = """
import json, platform, socket, subprocess, sys
from toolchains.vendors.rockchip.rknn.toolkit import stay_inside
sys.addaudithook(stay_inside)
platform.architecture()
refused = []
for attempt in (lambda: subprocess.run(["true"]), lambda: socket.socket().connect(("127.0.0.1", int(sys.argv[1])))):
    try:
        attempt()
    except PermissionError as error:
        refused.append(str(error).split()[-1])
print(json.dumps(refused))
"""
    with socket.create_server(("127.0.0.1", 0)) as ours:
        printed = subprocess.check_output([sys.executable, "-c", script, str(ours.getsockname()[1])], cwd=ROOT)
    assert json.loads(printed) == ["(subprocess.Popen)", "(socket.connect)"]
