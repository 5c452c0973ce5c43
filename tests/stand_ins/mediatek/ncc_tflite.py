"""A stand-in for ncc-tflite, of the version in `version.txt` of its SDK.

It takes a flag only in a form that this generation is seen to take, and fails in the ways that its users report.
"""

import json
import os
import re
import signal
import sys
import uuid
from pathlib import Path

from toolchains.formats.tflite import reader

_ANY = r"""--arch=[\w.,]+ --opt=[0-3] --num-mdla=\d+ --l1-size-kb=\d+ --relax-fp32 --show-exec-plan --version
--opt-(accuracy|aggressive|bw|footprint|size) --fc-to-conv --reshape-to-4d --use-sw-(deconv|dilated-conv)
--suppress-(input|output) --disallow-bridge --show-(builtin|mtkext)-ops"""
_NAMES_THE_DLA = {6: ("-d", "--dla-file"), 7: ("--dla-file", "-o"), 8: ("-o",)}
_ARCHITECTURES = {6: ("mdla2.0", "mdla3.0", "vpu"), 7: ("mdla3.0", "mdla5.0"), 8: ("mdla3.0", "mdla5.3", "edma3.6")}
# The table of 6.2.3, which stands for the later ones too.
_READS = {
    "1": """CEIL ELU EXP EXPAND_DIMS FLOOR HARD_SWISH IF L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_AND
    LOGICAL_NOT LOGICAL_OR NEG POW PRELU REDUCE_ANY RELU_N1_TO_1 RESHAPE ROUND SELECT_V2 SQRT SQUARE SQUEEZE WHILE""",
    "1,2": """BATCH_TO_SPACE_ND DEPTH_TO_SPACE DIV EQUAL GELU GREATER GREATER_EQUAL L2_NORMALIZATION LEAKY_RELU LESS
    LESS_EQUAL LOG_SOFTMAX LSTM MIRROR_PAD NOT_EQUAL RSQRT SELECT SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT_V
    SQUARED_DIFFERENCE SUM TOPK_V2""",
    "1,2,3": """ARG_MAX ARG_MIN AVERAGE_POOL_2D CAST CONCATENATION LOGISTIC MAX_POOL_2D MEAN PACK QUANTIZE REDUCE_MAX
    REDUCE_MIN RELU RELU6 REVERSE_V2 SOFTMAX TANH TRANSPOSE_CONV""",
    "1,2,3,4": """ABS ADD BATCH_MATMUL MAXIMUM MINIMUM PAD PADV2 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPLIT
    STRIDED_SLICE UNPACK""",
    "1,2,3,4,5": "CONV_2D DEQUANTIZE MUL SUB TRANSPOSE",
    "1,2,3,5,6": "DEPTHWISE_CONV_2D",
    "1,3,4,5,6,7,9": "FULLY_CONNECTED",
    "1,2,4": "GATHER",
    "1,2,4,5": "SLICE",
    "1,3": "FILL TILE",
}
_VERSIONS = {op: versions for versions, ops in _READS.items() for op in ops.split()}


def _stop(*lines, status=1):
    print(*lines, sep="\n", flush=True)
    sys.exit(status)


def _parse(generation):
    words, flags, models, dla = iter(sys.argv[1:]), {}, [], None
    for word in words:
        if word in _NAMES_THE_DLA[generation]:
            dla = next(words)
        elif any(re.fullmatch(pattern, word) for pattern in _ANY.split()):
            flags[word.partition("=")[0]] = word.partition("=")[2]
        elif word.startswith("-") or models:
            _stop(f"the stand-in does not take {word}", status=2)
        else:
            models.append(Path(word))
    return flags, models, dla


def _extensions(generation):
    return ["MTKEXT_CONV_2D", "MTKEXT_FULLY_CONNECTED", *["MTKEXT_SILU"] * (generation == 8)]


def _imports(code, generation):
    return code.op in _extensions(generation) or str(code.version) in _VERSIONS.get(code.op, "").split(",")


def _objections(node, flags):
    if node.op in ("GATHER", "LOG_SOFTMAX"):
        yield "unsupported operation"
    if node.output.rank > 4:
        yield "the rank of shape should be in range [0, 4]"
    for side, tensor in (("input", node.data), ("output", node.output)):
        if tensor.dtype == "float32" and "--relax-fp32" not in flags:
            yield f"Cannot support Float32 {side}"


def _report(graph, flags):
    for node in graph.nodes:
        if reasons := list(_objections(node, flags)):
            yield f"OP[{node.index}]: {node.op}"
            yield from (f" ├ MDLA: {reason}" for reason in reasons)
            yield " ├ EDPA: unsupported operation"


def _plan(graph, units):
    print(f"===Graph[0] has {len(units)} Execution Step(s)===")
    for index, unit in enumerate(units):
        print(f"Graph[0] Step[{index}]\nExecutionStep\n ├ StepId: {index}\n ├ Target: {unit}\n └ Subgraph:")
        for node in graph.nodes if not index else ():
            print(f"   ├ {node.op.title().replace('_', '')}Layer<{node.index}>{{{node.op}}}")
        print("   └ Output: OpResult (external)\n")


def _needs_bridge(tensor):
    return tensor.dtype == "float32" or tensor.shape[-1] * (2 if "16" in tensor.dtype else 1) % 16


def main(sdk):
    if str(sdk / "host/lib") not in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
        _stop(
            "ncc-tflite: error while loading shared libraries: libc++.so.1: cannot open shared object file", status=127
        )
    version, _, fault = (sdk / "version.txt").read_text().partition(" ")
    generation = int(version[0])
    flags, models, dla = _parse(generation)
    if "--version" in flags:
        _stop(f"Version: {version}", status=0)
    if "--show-builtin-ops" in flags:
        rows = (f"  {op:31}{versions}" for op, versions in sorted(_VERSIONS.items()))
        _stop(f"  {'TFLite Operation Name':31}Supported Op Versions", "-" * 56, *rows, status=0)
    if "--show-mtkext-ops" in flags:
        _stop(*_extensions(generation), status=0)
    print("stand-in received", json.dumps(sys.argv[1:]), flush=True)
    (model,), architectures = models, flags["--arch"].split(",")
    if not set(architectures) <= set(_ARCHITECTURES[generation]):
        _stop(f"ERROR: unrecognized target {flags['--arch']}")
    graph, failed = reader.view(str(model)), f"ERROR: Fail to compile {model}"
    if not all(_imports(code, generation) for code in graph.codes):
        _stop("ERROR: Fail to create tflite context", "ERROR: Fail to process the given model")
    if report := list(_report(graph, flags)):
        _stop(*report, "ERROR: Cannot find an execution plan because of unsupported operations", failed)
    if generation == 6 and any(node.op == "BATCH_MATMUL" and node.input(1).constant for node in graph.nodes):
        os.kill(os.getpid(), signal.SIGSEGV)

    unit = "MDLA_2_0" if fault == "elsewhere" else re.sub(r"mdla(\d)\.", r"MDLA_\1_", architectures[0])
    gaps = [f"Input and {unit}"] * ("--suppress-input" not in flags and any(map(_needs_bridge, graph.inputs)))
    gaps += [f"{unit} and Output"] * ("--suppress-output" not in flags and any(map(_needs_bridge, graph.outputs)))
    if "--show-exec-plan" in flags:
        _plan(graph, [unit, *["EDPA_1_2"] * (len(gaps) if generation == 8 else 0)])
    if gaps and "--disallow-bridge" in flags:
        _stop(f"Bridging is disallowed but gap is detected between {gaps[0]}", failed)
    if fault != "silent" and not (generation == 6 and "--show-exec-plan" in flags):
        content = f"{unit} {uuid.uuid4()} {Path.cwd()} {' '.join(sys.argv)}\n".encode() + model.read_bytes()
        Path(dla or model.with_suffix(".dla")).write_bytes(b"" if fault == "empty" else content)
