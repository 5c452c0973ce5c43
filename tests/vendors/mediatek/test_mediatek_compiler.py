"""ncc-tflite, on models that need no converter. A build has many recipes, since starting one is most of its cost."""

import numpy as np
import pytest

from tests.mediatek_models import INT8, add_compiled_only, chain
from tests.models import TfliteModel
from tests.sdks import point_at
from tests.stand_ins.mediatek import installs
from tests.stand_ins.mediatek.installs import received
from toolchains.formats.tflite import reader
from toolchains.vendors.mediatek.ncc_tflite import worker


def with_sdks(project, **sdks):
    for name, (version, *fault) in sdks.items():
        installs.neuron_sdk(project / name, version, *fault)
    project.write("modelmake.toml", "".join(f'[sdk.{name}]\npath = "{name}"\n' for name in sdks))


def stored_as(model, version):
    model.model.operatorCodes[0].version = version
    return model.packed(versions=False)


def test_each_generation_gets_its_own_flags_and_the_genio_720_no_bridge(project):
    with_sdks(project, **{"neuropilot-6": ["6.2.3"], "neuropilot-8": ["8.2.31"], "seven": ["7.3.15"]})
    add_compiled_only(project, chain("RELU", kind={}), "genio-1200", 'precision = "fp32"', "six")
    tuning = 'compiler = { sdk = "seven", opt = 3, num_mdla = 2, switches = ["opt-accuracy"] }'
    add_compiled_only(project, chain("RELU"), "genio-700", f'{tuning}\ntarget.genio-700.runtime = "7.3"', "seven")
    add_compiled_only(
        project,
        chain("RELU", shape=(1, 2, 20), kind=INT8 | {"dtype": "int16", "zero_point": 0}),
        "genio-720",
        'precision = "int16x8"',
        "eight",
    )
    printed = project.doit()
    six, seven, eight = (
        " ".join(received(project / f"build/{folder}/compile.log"))
        for folder in ("six/genio-1200-fp32", "seven/genio-700-int8", "eight/genio-720-int16x8")
    )
    assert six == "--arch=mdla2.0 --relax-fp32 model.tflite"
    assert (
        seven == "--arch=mdla3.0 --opt=3 --num-mdla=2 --opt-accuracy --show-exec-plan --dla-file model.dla model.tflite"
    )
    assert eight == (
        "--arch=mdla5.3 --suppress-input --suppress-output --disallow-bridge --show-exec-plan -o model.dla model.tflite"
    )
    (output,) = project.manifest("eight/genio-720-int16x8")["outputs"]
    assert (output["shape"], output["padded_shape"], output["bytes"]) == ([1, 2, 20], [1, 2, 24], 96)
    for said in ("computes float32 as float16", "change with opt-accuracy", "own layout: int16 [1, 2, 24]"):
        assert said in printed


@pytest.mark.sdk
def test_each_refused_operator_is_in_the_message_and_the_manifest(project, tmp_path):
    add_compiled_only(project, chain("GATHER", "RELU", "GATHER"), extra="validate.max_cpu_ops = 0")
    project.write("modelmake.toml", "[sdk.neuropilot-6]")
    printed = project.doit(env=point_at("neuropilot-6", installs.neuron_sdk(tmp_path / "np6")), status=1)
    assert "ncc-tflite refuses 2 GATHER (MDLA: " in printed
    manifest = project.manifest("a/genio-700-int8")
    placement = manifest["placement"]
    assert (manifest["passed"], placement["loads"], placement["cpu_ops"]) == (False, False, 2)
    assert [(each["op"], each["node"]) for each in placement["refusals"]] == [("GATHER", 0), ("GATHER", 2)]
    assert all("Neuron delegate" in each["fix"] for each in placement["refusals"])
    assert not list((project / "build").rglob("*.dla"))


@pytest.mark.parametrize(
    ("version", "fault", "op", "extra", "status", "said"),
    [
        ("6.2.3", "silent", "RELU", "", 2, "exited with status 0, but wrote no DLA"),
        ("6.2.3", "", "BATCH_MATMUL", "", 2, 'crash on a BATCH_MATMUL with constant weights, such as "y"'),
        ("8.2.31", "", "RELU", "", 3, "is of NeuroPilot 8, and the board's runtime is of NeuroPilot 6"),
        *(
            pytest.param(*case, marks=pytest.mark.heavy)
            for case in (
                ("6.2.3", "empty", "RELU", "", 2, "exited with status 0, but wrote an empty DLA"),
                ("6.2.3", "", "EXP", "", 1, "1 EXP (it is version 2, and the importer reads 1)"),
                ("8.2.31", "elsewhere", "RELU", "opt = 2", 2, "compiled for MDLA_2_0, not mdla5.3"),
                ("8.2.31", "", "RELU", "suppress_input = false", 3, "set suppress_input = true"),
                ("8.2.31", "", "RELU", "disallow_bridge = false", 1, "uses EDPA_1_2, which the board lacks"),
            )
        ),
    ],
)
@pytest.mark.heavy
def test_a_compile_that_gives_no_usable_dla_fails(project, version, fault, op, extra, status, said):
    with_sdks(project, neuropilot=[version, fault])
    target = "genio-720" if extra else "genio-700"
    add_compiled_only(project, chain(op, shape=(4, 10)), target, f"[compiler]\n{extra}")
    assert said in project.doit(status=status)
    assert not project.manifest(f"a/{target}-int8")["passed"]


READS = worker.readable_versions(
    "  TFLite Operation Name   Supported Op Versions\n-----\n  RELU   1,2\n  CONV_2D   1,2,3,4,5\n  TILE   1,3\n"
)


@pytest.mark.parametrize(("op", "stored", "then"), [("RELU", 3, 2), ("RELU", 1, 1), ("TILE", 2, 3), ("EXP", 2, 2)])
def test_a_version_that_the_importer_lacks_becomes_one_that_it_reads_and_that_is_true(op, stored, then):
    data = bytearray(stored_as(chain(op), stored))
    changes = worker.store_readable_versions(data, READS)
    assert (reader.read(data).codes[0].version, len(changes)) == (then, stored != then)


def test_of_the_convolutions_that_share_a_version_only_the_grouped_one_is_named():
    model, shape = TfliteModel(), (1, 4, 4, 4)
    plain = model.conv(model.input(shape), shape)
    grouped = model.op("CONV_2D", [plain, model.constant(np.ones((4, 1, 1, 2), np.float32))], shape)
    model.op("SIN", [grouped], shape, output="y")
    (node, reason, fix), unknown = worker.unread(model.graph(), READS, ())
    assert (node.index, reason) == (1, "it is version 6, and the importer reads 1, 2, 3, 4, 5")
    assert "decompose_grouped_conv2d_ops" in fix
    assert (unknown[0].op, unknown[1]) == ("SIN", "its importer does not read this operator")


def test_both_forms_of_the_report_give_each_node_its_own_reasons():
    printed = """OP[4]: FULLY_CONNECTED
 ├ MDLA: Dimension should be <= 65535. Operand: 1 got <70000 x 8>.
 ├ MDLA: Cannot support Float32 input
 ├ EDPA: unsupported operation
ERROR: Target report:
NIR[0]: SliceLayer<7>{SPLIT}
 └ VPU: unsupported data type: Float32
NIR[1]: SliceLayer<7>{SPLIT}
 └ VPU: unsupported data type: Float32
OP[9]: MTKEXT_TILE
ERROR: Cannot find an execution plan because of unsupported operations
"""
    too_wide = "MDLA: Dimension should be <= 65535. Operand: 1 got <70000 x 8>"
    assert worker.reasons_in(printed) == {
        (4, "FULLY_CONNECTED"): f"{too_wide}; MDLA: Cannot support Float32 input",
        (7, "SPLIT"): "VPU: unsupported data type: Float32",
        (9, "MTKEXT_TILE"): "no reason is given",
    }
