"""Runs `ncc-tflite`, and works out from what it prints which nodes it refused.

Its importer reads only some versions of some operators, and does not say which one it has missed.
"""

from __future__ import annotations

import io
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from toolchains.envs import sdk
from toolchains.errors import Mistake, ToolFailure
from toolchains.formats.tflite import graph, reader, versions
from toolchains.formats.tflite.flatbuffer import root
from toolchains.formats.tflite.graph import Graph, Node

Ncc = Callable[..., sdk.Finished]
Readable = Mapping[str, Sequence[int]]
"""For each operator, it has the versions that the importer reads. It is empty if the compiler did not say."""

_MODEL, _DLA = Path("model.tflite"), Path("model.dla")
# These are the flags that each NeuroPilot generation is known to be called with. In 6, -o names the output of an
# inference, --show-exec-plan ends the run before the DLA is written, and the DLA is named after the model.
_OWN_FLAGS = {
    6: (),
    7: ("--show-exec-plan", "--dla-file", _DLA.name),
    8: ("--show-exec-plan", "-o", _DLA.name),
}
_CODES, _VERSION = 1, 2  # slots of the model, and of an operator's code
_UNKNOWN = "its importer does not read this operator"
_REPLACE = "replace it in the source model, or move it to your own code"
_OTHER_SPEC = 'set export_spec in [converter] to that of the SDK, such as "npsdk_v6", or to "builtin_ignore_version"'
_UNGROUP = "it is a grouped convolution, so convert with mtk_converter and decompose_grouped_conv2d_ops = true"
_BLOCK = re.compile(r"(?:\bOP\[(\d+)\]: (\w+)|\bNIR\[\d+\]: .*<(\d+)>\{(\w+)\}).*((?:\n\W*[├└] .*)*)")
_IMPORT_FAILED = re.compile(r"Fail to (?:process the given model|create tflite context)|unresolved custom op")
_GAVE_UP = "ERROR: Fail to "
_LABELLED_VERSION = re.compile(r"Version:? *(\d+(?:\.\d+)+)", re.I)
_BARE_VERSION = re.compile(r"\b(\d+\.\d+\.\d+)\b")
_PLANNED_UNIT = re.compile(r"^\W*Target: (\w+)", re.M)  # --show-exec-plan names one for each step, such as MDLA_5_3
_FORBIDDEN_BRIDGE = re.compile(r"Bridging is disallowed but gap is detected between (\w+) and (\w+)")
_REASON = re.compile(r"[├└] (.*\S)")
# These only move data, and so refuse nearly everything.
_NO_NEWS = re.compile(r"(?:EDMA|EDPA|GPU)[\d_.]*: unsupported operation", re.I)


def run(arch: str, flags: Sequence[str], generation: int | None) -> dict[str, object]:
    """If the compiler refuses any operator, this leaves an empty DLA file."""
    # The SDK's other copies, one for each chip, run on Android.
    program = sdk.find("host/bin/ncc-tflite", "ncc-tflite")
    libraries = posixpath.normpath(f"{program}/../../lib")
    ncc = partial(sdk.run, program, variables={"LD_LIBRARY_PATH": libraries})
    version, own_flags = _version(ncc, generation)

    data = bytearray(_MODEL.read_bytes())
    readable = readable_versions(_table(ncc, "--show-builtin-ops"))
    if rewrites := store_readable_versions(data, readable):
        _MODEL.write_bytes(data)
    model = reader.read(data)
    has_floats = any(tensor.dtype == "float32" for tensor in model.tensors)
    finished = ncc(f"--arch={arch}", *flags, *["--relax-fp32"] * has_floats, *own_flags, _MODEL.name)

    report = {"tool_version": version, "operators": len(model.nodes), "rewrites": rewrites}
    if finished.status or _GAVE_UP in finished.printed or not (_DLA.is_file() and _DLA.stat().st_size):
        refusals = _refusals(ncc, finished, model, readable)
        if not refusals:
            raise _failure(finished, model)
        _DLA.write_bytes(b"")
        return report | {"refusals": refusals}
    steps = _PLANNED_UNIT.findall(finished.printed)
    family = f"MDLA_{arch.removeprefix('mdla').partition('.')[0]}_"
    if steps and not any(unit.startswith(family) for unit in steps):
        raise ToolFailure(f"ncc-tflite compiled for {', '.join(dict.fromkeys(steps))}, not {arch}")
    relaxed = "the MDLA computes float32 as float16, which ends at 65504. Only a board can measure what that costs"
    return report | {"refusals": [], "steps": steps, "warnings": [relaxed] if graph.unquantized(model) else []}


def _table(ncc: Ncc, flag: str) -> str:
    with redirect_stdout(io.StringIO()):  # Its hundred lines would bury those of a failure in the log.
        return ncc(flag).printed


def _version(ncc: Ncc, wanted: int | None) -> tuple[str, Sequence[str]]:
    """Gives the compiler's version, and the flags of its generation."""
    answer = ncc("--version")
    stated = _LABELLED_VERSION.search(answer.printed) or _BARE_VERSION.search(answer.printed)
    if not stated:
        raise ToolFailure(f"ncc-tflite --version {answer.ending}, and gave no version")
    version, found = stated[1], int(stated[1].partition(".")[0])
    if wanted not in (None, found):
        raise Mistake(
            f"ncc-tflite {version} is of NeuroPilot {found}, and the board's runtime is of NeuroPilot {wanted}.\n"
            f"Fix: add [sdk.neuropilot-{wanted}] to modelmake.toml, with the path of a NeuroPilot {wanted} SDK. If "
            "`neuronrt -v` on the board says otherwise, set runtime in the recipe's [target.NAME] to that"
        )
    if found not in _OWN_FLAGS:
        raise Mistake(f"the flags of ncc-tflite {version} are not known.\nFix: use NeuroPilot 6, 7 or 8")
    return version, _OWN_FLAGS[found]


def _refusals(ncc: Ncc, finished: sdk.Finished, model: Graph, readable: Readable) -> list[dict[str, object]]:
    if finished.status < 0:
        return []
    if _IMPORT_FAILED.search(finished.printed):
        extensions = re.findall(r"\w+", _table(ncc, "--show-mtkext-ops"))
        return [
            {"op": node.op, "node": node.index, "output": node.output.name, "reason": reason, "fix": fix}
            for node, reason, fix in unread(model, readable, extensions)
        ]
    outputs = {(node.index, node.op): node.output.name for node in model.nodes}
    return [
        {"op": op, "node": index, "output": outputs.get((index, op)), "reason": reason}
        for (index, op), reason in reasons_in(finished.printed).items()
    ]


def _failure(finished: sdk.Finished, model: Graph) -> Exception:
    if bridge := _FORBIDDEN_BRIDGE.search(finished.printed):
        sides = bridge.groups()
        option = "suppress_input" if sides[0] == "Input" else "suppress_output" if sides[1] == "Output" else None
        fix = f"set {option} = true in [compiler]" if option else "name the MDLA alone in arch"
        return Mistake(f"data needs converting between {' and '.join(sides)}, and disallow_bridge is set.\nFix: {fix}")
    if not finished.status and _GAVE_UP not in finished.printed:
        return ToolFailure(f"ncc-tflite exited with status 0, but wrote {'an empty' if _DLA.exists() else 'no'} DLA")
    products = [node for node in model.nodes if node.op == "BATCH_MATMUL"]
    suspect = next((node for node in products if node.input(1).constant or node.input(1).widened), None)
    if finished.status < 0 and suspect:
        return ToolFailure(
            f"ncc-tflite {finished.ending}\nFix: it is known to crash on a BATCH_MATMUL with constant weights, such "
            f'as "{suspect.output.name}". Write that as a Gemm in the source model'
        )
    return ToolFailure(f"ncc-tflite could not compile the model, and {finished.ending}")


def _version_for(nodes: Sequence[Node], readable: Sequence[int]) -> int | None:
    """Gives the lowest readable version that is no lower than the nodes need."""
    needed = max(map(versions.true_version, nodes), default=1)
    return next((version for version in readable if version >= needed), None)


def store_readable_versions(data: bytearray, readable: Readable) -> list[str]:
    """Overwrites each stored version that the importer would refuse. Returns what it changed."""
    graph, changes = reader.read(data), []
    for code, table in zip(graph.codes, root(memoryview(data)).tables(_CODES), strict=True):
        known = readable.get(code.op, ())
        if code.custom or code.version in known or code.version <= 1:
            continue
        nodes = [node for node in (*graph.nodes, *graph.inner) if (node.op, node.version) == (code.op, code.version)]
        if version := _version_for(nodes, known):
            table.overwrite(_VERSION, "i", version)
            changes.append(f"stored {code.op} as version {version}, since ncc-tflite does not read {code.version}")
    return changes


def unread(graph: Graph, readable: Readable, extensions: Collection[str]) -> Iterator[tuple[Node, str, str]]:
    """Gives each node that kept the model from being imported, with the reason and the fix.

    `extensions` are the words that --show-mtkext-ops printed, since the form of its table is not known.
    """
    for node in graph.nodes:
        known = readable.get(node.op, ())
        if node.custom:
            if node.op not in extensions and node.op.removeprefix("MTKEXT_") not in extensions:
                yield node, _UNKNOWN, _OTHER_SPEC if node.op.startswith("MTK") else _REPLACE
        elif readable and not known:
            yield node, _UNKNOWN, _REPLACE
        elif known and node.version not in known and not _version_for([node], known):
            reason = f"it is version {node.version}, and the importer reads {', '.join(map(str, known))}"
            yield node, reason, _UNGROUP if node.grouped else f"{_REPLACE}; or try mtk_converter"


def readable_versions(printed: str) -> dict[str, list[int]]:
    """Reads the output of --show-builtin-ops."""
    rows = re.findall(r"^\s*([A-Z][A-Z\d_]+) +(\d+(?:, ?\d+)*)\s*$", printed, re.M)
    return {op: sorted(map(int, versions.split(","))) for op, versions in rows}


def reasons_in(printed: str) -> dict[tuple[int, str], str]:
    """Gives the reasons, by the node's index and operator. One node may become several layers."""
    reasons: dict[tuple[int, str], list[str]] = {}
    for block in _BLOCK.finditer(printed):
        node = int(block[1] or block[3]), block[2] or block[4]
        reasons.setdefault(node, []).extend(each.rstrip(".") for each in _REASON.findall(block[5]))
    return {
        node: "; ".join(dict.fromkeys(each for each in lines if not _NO_NEWS.match(each))) or "no reason is given"
        for node, lines in reasons.items()
    }
