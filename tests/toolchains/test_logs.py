import itertools
import re
import string
import time

import pytest

from toolchains.placement.logs import diagnose
from toolchains.placement.logs.rules import knowledge
from toolchains.placement.logs.scan import blocks_of

HEADER = "STARTING!\nGraph: [m.tflite]\nLoaded model m.tflite\n"
TIMINGS = "Inference timings in us: Init: 900, First inference: 5000, Warmup (avg): 4000, Inference (avg): 3800\n"
VERDICT = "Explicitly applied {} delegate, and the model graph will be {} executed by the delegate{}.\n"
WHOLE = VERDICT.format("EXTERNAL", "completely", "")
PART = VERDICT.format("EXTERNAL", "partially", " w/ 1 delegate kernels")
VX = "Vx delegate: allowed_cache_mode set to 0.\nVx delegate: device num set to 0.\nEXTERNAL delegate created.\n"
NNAPI = "Created TensorFlow Lite delegate for NNAPI.\n"
XNNPACK = "Created TensorFlow Lite XNNPACK delegate for CPU.\n"
ETHOS = f"{HEADER}EthosuDelegate: 1 nodes delegated out of 3 nodes with 1 partitions.\n{PART}{XNNPACK}{TIMINGS}"
GPU = """Created TensorFlow Lite delegate for GPU.
Following operations are not supported by GPU delegate:
CUSTOM TFLite_Detection_PostProcess: TFLite_Detection_PostProcess
GATHER: Operation is not supported.
98 operations will run on the GPU, and the remaining 3 operations will run on the CPU.
"""


def runs(log):
    return diagnose(blocks_of([log.encode() if isinstance(log, str) else log]))


def one(log):
    (run,) = runs(log)
    return run


def proved(run):
    return "\n".join(f"{finding.line}: {finding.text}" for finding in run.proved)


def figures(run):
    return run.accelerator, run.npu_used, run.delegated_nodes, run.total_nodes, run.partitions, run.latency_ms


PUBLIC = {
    "imx8mp-nnapi-deeplab": ("NNAPI", "unknown", None, None, None, None),
    "imx95-cpu": ("XNNPACK", "no", 29, 31, None, 66.2),
    "imx95-gpu": ("GPU", "no", 31, 31, 1, 27.1335),
    "imx95-neutron-hang": ("Neutron", "no", 30, 31, 1, None),
    "ncc-tflite-io-info": (None, "unknown", None, None, None, None),
    "neuronrt-describe": (None, "no", None, None, None, None),
    "neuronrt-run": (None, "yes", None, None, None, 25.2),
    "voxl2-gpu-yolov8": ("GPU", "no", None, None, None, None),
    "voxl2-nnapi-yolo11": ("NNAPI", "unknown", None, None, None, None),
    "voxl2-old-runtime": (None, "no", None, None, None, None),
}


@pytest.mark.parametrize(("name", "expected"), PUBLIC.items())
def test_public_logs_give_their_figures(logs, name, expected):
    assert figures(one(logs[name])) == expected


def test_any_two_public_logs_pasted_together_read_as_they_do_apart(logs):
    # A fragment that lacks its start cannot be told from the end of a run that hung.
    logs = {name: log for name, log in logs.items() if name in PUBLIC}
    apart = {name: one(log) for name, log in logs.items()}
    for pair in itertools.product(logs, repeat=2):
        together = runs("\n".join(logs[name] for name in pair))
        assert [(figures(run), run.fixes) for run in together] == [
            (figures(apart[name]), apart[name].fixes) for name in pair
        ], pair


@pytest.mark.parametrize(
    "prefix",
    [
        "INFO: ",
        "> > ERROR: ",
        "01-02 03:04:05.678  11  11 I tflite  : ",
        "E/tflite  ( 123): ",
        "[   84.512503] ",
        "Jan  2 03:04:05 board camera-server[812]: ERROR: ",
        "2025-01-02T03:04:05+0000 board app[8]: ",
        "\x1b[1;31mERROR:\x1b[0m ",
        "\t",
    ],
)
def test_prefixes_change_nothing(prefix):
    for log in (ETHOS, GPU):
        assert one("".join(prefix + line for line in log.splitlines(keepends=True))) == one(log)


@pytest.mark.parametrize(
    "saved",
    [
        ETHOS.replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + ETHOS.encode("utf-16-be"),
        ETHOS.encode("utf-8-sig"),
        ETHOS.replace("\n", "\r\r\n").encode(),
        ETHOS.replace("\n", "\r").encode(),
        ETHOS.replace("e", "e\0").encode(),
        b"\xe9\xff " + ETHOS.encode(),
        ETHOS.replace(" ", "\xa0").encode(),
    ],
)
def test_encodings_and_line_ends_change_nothing(saved):
    assert one(saved) == one(ETHOS)


def test_long_lines_cost_little_and_their_ends_are_read():
    cues = ("Replacing 1 node ", "Warning: A ' is not supported on the ", "1", "> ", "pplied a delegate, ", "ADD, ")
    noise = "".join(cue * (300_000 // len(cue)) + "\n" for cue in cues)
    started = time.process_time()
    found = runs(f"{GPU.split('CUSTOM')[0]}{noise}{'.' * 3_000_000}{TIMINGS}")
    assert time.process_time() - started < 2
    assert (found[-1].latency_ms, found[-1].last_line) == (3.8, 9)


def test_words_that_other_programs_print_are_not_a_run():
    assert runs("STARTING!\nRegistration failed.\nInput :\n...\nSegmentation fault\nGraph: [a]\n") == ()


def test_xnnpack_beside_an_npu_changes_no_figure():
    leftover = "Replacing 2 out of 3 node(s) with delegate (TfLiteXNNPackDelegate) node, yielding 3 partitions.\n"
    run = one(ETHOS.replace(XNNPACK, XNNPACK + leftover))
    assert (figures(run), run.npu_proved) == (("Ethos-U", "partly", 1, 3, 1, 3.8), True)
    assert "one node stands for a whole subgraph" in run.likely[0]


@pytest.mark.parametrize(
    ("log", "used", "certain"),
    [
        (f"EthosuDelegate: 1 nodes delegated out of 1 nodes with 1 partitions.\n{WHOLE}{TIMINGS}", "yes", True),
        ("EthosuDelegate: 1 nodes delegated out of 1 nodes with 1 partitions.", "yes", False),
        ("NeutronDelegate delegate: 0 nodes delegated out of 31 nodes with 0 partitions.", "no", True),
        (VX + WHOLE + TIMINGS, "yes", False),
        (VX + PART + TIMINGS, "partly", False),
        (VX + TIMINGS, "unknown", False),
        (VX + WHOLE + "Running benchmark for at least 1 iterations", "unknown", False),
        (VX + WHOLE + "ERROR: Failed to verify graph", "no", True),
        (f"$ USE_GPU_INFERENCE=1 ./benchmark_model --graph=m.tflite\n{HEADER}{VX}{WHOLE}{TIMINGS}", "no", False),
        (WHOLE + TIMINGS, "unknown", False),
        (NNAPI + VERDICT.format("NNAPI", "completely", "") + TIMINGS, "unknown", False),
        ("NNAPI accelerator name: [vsi-npu]\n" + NNAPI + VERDICT.format("NNAPI", "completely", ""), "yes", False),
        ("NNAPI accelerators available: [nnapi-reference]\n" + VERDICT.format("NNAPI", "completely", ""), "no", True),
        ("Applied NNAPI delegate, and the model graph will be partially executed w/ the delegate.", "unknown", False),
        ("Though NNAPI delegate is explicitly applied, the model graph will not be executed by it.", "no", True),
        (NNAPI + "Restored original execution plan after delegate application failure.\n" + TIMINGS, "no", False),
        (HEADER + TIMINGS, "no", True),
        (HEADER + "...\n" + TIMINGS, "unknown", False),
        (XNNPACK, "no", False),
        ("Replacing 9 node(s) with delegate (NeutronDelegate) node, yielding 2 partitions.", "unknown", False),
        ("All nodes placed on [CPUExecutionProvider]. Number of nodes: 5", "no", True),
        ("All nodes placed on [NeuronExecutionProvider]. Number of nodes: 1", "yes", False),
    ],
)
def test_the_verdict_claims_no_more_than_the_lines_show(log, used, certain):
    run = one(log)
    assert (run.npu_used, run.npu_proved) == (used, certain)


@pytest.mark.parametrize(
    ("log", "milliseconds"),
    [
        (TIMINGS.replace("3800", "1.23457e+06"), 1234.57),
        ("Average inference timings in us: Warmup: 9000, Init: 700, Inference: 8000", 8),
        ("Avg inference ~15.7 ms", 15.7),
        ("count=1 curr=9000\ncount=50 curr=2000(all same)", 2),
        ("count=8 first=9 curr=9 min=8 max=9 avg=8.5 std=1", None),
        (HEADER + "INFO: average time: 2.76 ms", 2.76),
        ("Total inference time = 252 ms", None),
    ],
)
def test_latency_is_that_of_one_inference_after_the_warm_up(log, milliseconds):
    assert one(log).latency_ms == milliseconds


@pytest.mark.parametrize(
    ("log", "runtime"),
    [
        ("Next operations are not supported by GPU delegate:", "2.2 or older"),
        ("Applied GPU delegate, and the model graph will be completely executed w/ the delegate.", "2.3"),
        ("Replacing 3 node(s) with delegate (Vx Delegate) node, yielding 1 partitions.\n" + WHOLE, "2.4 to 2.11"),
        ("Tensorflow Version : 2.15.0\n" + TIMINGS, "2.15.0"),
        (NNAPI, None),
    ],
)
def test_wordings_date_the_runtime(log, runtime):
    assert one(log).runtime == runtime


@pytest.mark.parametrize(
    ("log", "op", "fix"),
    [
        ("WARNING: Fallback unsupported op 69 to TfLite", "TILE", "--target imx8mp`"),
        ("WARNING: Fallback unsupported op 9999 to TfLite", "operator 9999", "Replace"),
        ("ERROR: hybrid data type is not supported in conv2d.", None, 'precision = "int8"'),
        ("ERROR: Int64 output is not supported", None, "int32"),
        ("Operator DEPTHWISE_CONV_2D (v6) refused by NNAPI delegate: OP Version", "DEPTHWISE_CONV_2D", "calibration"),
        ("Didn't find op for builtin opcode 'CONV_2D' version '6'. An older version", "CONV_2D", "grouped"),
        ("ERROR: PreOpCheck: OP GATHER (v1) is not supported (Input (0) is float)", "GATHER", "Replace"),
        ("WARNING: Unsupported operation type 126", "BATCH_MATMUL", "gives no reason"),
        ("OP GATHER (v1) is not supported ()\nUnsupported operation type 36", "GATHER", "gives no reason"),
        ("OP[3]: ADD\n ├ MDLA: Cannot support Float32 input\n ├ EDPA: unsupported operation", "ADD", "--relax-fp32"),
        ("ERROR: Target report:\nNIR[2]: GatherLayer<2>{GATHER}\n ├ MDLA: unsupported operation", "GATHER", "Neuron"),
        ("Warning: PAD 'a' is not supported on the NPU. Placing on CPU instead\n - Too wide", "PAD", "imx93"),
    ],
)
def test_a_refusal_names_its_operator_and_a_fix(log, op, fix):
    (refusal,) = one(log).refusals
    assert refusal.op == op
    assert fix in refusal.fix


def test_the_gpu_list_gives_reasons_and_counts():
    run = one(GPU + "ADD: a line of the application's")
    assert figures(run) == ("GPU", "no", 98, 101, None, None)
    assert [(refusal.op, refusal.line) for refusal in run.refusals] == [("CUSTOM", 3), ("GATHER", 4)]


@pytest.mark.parametrize(
    ("log", "fix"),
    [
        ("libneuron_stable_delegate.so: undefined symbol: tflite_plugin_create_delegate", "--stable_delegate_settings"),
        ("Encountered unresolved custom op: ethos-u.Node number 0 (ethos-u) failed to prepare.", "libethosu_delegate"),
        ("Encountered unresolved custom op: NeutronGraph.", "libneutron_delegate"),
        ("Could not find the specified NNAPI accelerator: npu. Must be one of: {vsi-npu}.", "one of: vsi-npu"),
        ("Microcode version mismatch!", "SDK release"),
        ("Failed to create ethos_u driver.", "/dev/ethosu0"),
        ("Disallowed CPU fallback detected.", "--require_full_delegation"),
        ("ERROR: Fail to create tflite context", "--show-builtin-ops"),
        ("Bridging is disallowed but gap is detected between Input and MDLA_5_0", "--disallow-bridge"),
        ("Found an unsupported target: EDPA_1_2", "--suppress-output"),
        ("unsupported target: MDLA_3_0", "--arch"),
    ],
)
def test_a_failure_has_its_own_fix(log, fix):
    run = one(log)
    assert (run.failed, run.npu_used) == (True, "no")
    assert fix in run.fixes[0]


@pytest.mark.parametrize("start", ["", "0.000\t"])
def test_the_profile_shows_what_ran_on_the_cpu_whatever_its_columns(start):
    def section(title, *rows):
        cells = (f"\t{op}\t{start}1.0\t1.0\t{percent}%\t100.0%\t0.000\t1\t[a]:1" for op, percent in rows)
        return "\n".join([f"====== {title} ======", "\t[node type]\t[first]", *cells, ""])

    run = one(
        VX
        + "Profiling Info for Benchmark Initialization:\n"
        + section("Run Order", ("ModifyGraphWithDelegate", 90), ("CALL_ONCE", 10))
        + "Operator-wise Profiling Info for Regular Benchmark Runs:\n"
        + section("Run Order", ("Vx Delegate", 40), ("TILE", 10), ("TILE", 10), ("Vx Delegate", 35), ("COS", 5))
        + section("Top by Computation Time", ("Vx Delegate", 40), ("TILE", 10))
    )
    assert (run.cpu_ops, run.partitions, run.npu_used) == ({"TILE": 2, "COS": 1}, 2, "partly")
    assert "25.0% of the time on the CPU" in proved(run)


def test_two_processes_that_log_at_once_stay_apart():
    logs = {1: ETHOS, 2: HEADER + TIMINGS.replace("3800", "50000")}
    tagged = ([f"01-02 03:04:05.678 {pid} {pid} I tflite : {x}" for x in logs[pid].splitlines()] for pid in logs)
    mixed = "\n".join(itertools.chain(*itertools.zip_longest(*tagged, fillvalue="")))
    assert [(run.npu_used, run.latency_ms) for run in runs(mixed)] == [("partly", 3.8), ("no", 50)]


def test_every_tag_and_value_that_the_rules_use_can_be_set():
    known = knowledge()
    lines = [pattern.rule for pattern in known.patterns]
    tags = {tag for rule in lines for tag in (*rule.tags, rule.tool, rule.kind)}
    tags |= {f"ends-{tag}" for tag in tags} | {name for one in known.delegates for name in (one.id, one.hardware)}
    tags |= {"has-delegate", "took-all", "took-some", "took-none", "one-node-each", "many-nodes-each", "cpu-profile"}
    values = {re.sub("_us$", "_ms", name) for pattern in known.patterns for name in pattern.regex.groupindex}
    values |= {"target", "latency_ms", "first_runtime"}
    for rule in (*lines, *known.notes, *known.reasons, *known.verdicts, *known.boards):
        assert {*rule.when, *rule.unless} <= tags
        text = rule.proved + rule.likely + rule.fix + getattr(rule, "summary", "")
        assert {name for _, name, _, _ in string.Formatter().parse(text) if name} <= values


def test_a_dry_run_is_not_taken_for_use_of_the_npu():
    lines = [
        "EthosuDelegate: 1 nodes delegated out of 1 nodes with 1 partitions.",
        "Inference timings in us: Init: 9120, First inference: 0, Warmup (avg): 0, Inference (avg): 0",
    ]
    (run,) = diagnose(lines)
    assert (run.npu_used, run.latency_ms) == ("no", None)
