from __future__ import annotations

import io
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from toolchains.envs import sdk
from toolchains.errors import Mistake, ToolFailure
from toolchains.formats.tflite import graph, reader
from toolchains.vendors.mediatek.ncc_tflite import importer, log

Ncc = Callable[..., sdk.Finished]

_MODEL, _DLA = Path("model.tflite"), Path("model.dla")
# By NeuroPilot generation, as each is known to be called. In 6, -o names the output of an inference,
# --show-exec-plan ends the run before the DLA is written, and the DLA is named after the model.
_OWN_FLAGS = {
    6: (),
    7: ("--show-exec-plan", "--dla-file", _DLA.name),
    8: ("--show-exec-plan", "-o", _DLA.name),
}


def run(arch: str, flags: Sequence[str], generation: int | None) -> dict[str, Any]:
    """With refusals, the DLA is an empty file."""
    # The SDK's other copies, one for each chip, run on Android.
    program = sdk.find("host/bin/ncc-tflite", "ncc-tflite")
    libraries = posixpath.normpath(f"{program}/../../lib")
    ncc = partial(sdk.run, program, variables={"LD_LIBRARY_PATH": libraries})
    version, own_flags = _version(ncc, generation)

    data = bytearray(_MODEL.read_bytes())
    readable = log.readable_versions(_table(ncc, "--show-builtin-ops"))
    if rewrites := importer.store_readable_versions(data, readable):
        _MODEL.write_bytes(data)
    model = reader.read(data)
    has_floats = any(tensor.dtype == "float32" for tensor in model.tensors)
    finished = ncc(f"--arch={arch}", *flags, *["--relax-fp32"] * has_floats, *own_flags, _MODEL.name)

    report = {"tool_version": version, "operators": len(model.nodes), "rewrites": rewrites}
    if finished.status or log.gave_up(finished.printed) or not (_DLA.is_file() and _DLA.stat().st_size):
        refusals = _refusals(ncc, finished, model, readable)
        if not refusals:
            raise _failure(finished, model)
        _DLA.write_bytes(b"")
        return report | {"refusals": refusals}
    steps = log.steps(finished.printed)
    family = f"MDLA_{arch.removeprefix('mdla').partition('.')[0]}_"
    if steps and not any(unit.startswith(family) for unit in steps):
        raise ToolFailure(f"ncc-tflite compiled for {', '.join(dict.fromkeys(steps))}, not {arch}")
    relaxed = "the MDLA computes float32 as float16, which ends at 65504. Only a board can measure what that costs"
    return report | {"refusals": [], "steps": steps, "warnings": [relaxed] if graph.unquantized(model) else []}


def _table(ncc: Ncc, flag: str) -> str:
    with redirect_stdout(io.StringIO()):  # a hundred lines, which would bury a failure's own in the log
        return ncc(flag).printed


def _version(ncc: Ncc, wanted: int | None) -> tuple[str, Sequence[str]]:
    """And the flags of that generation."""
    answer = ncc("--version")
    version = log.version(answer.printed)
    if not version:
        raise ToolFailure(f"ncc-tflite --version {answer.ending}, and gave no version")
    found = int(version.partition(".")[0])
    if wanted not in (None, found):
        raise Mistake(
            f"ncc-tflite {version} is of NeuroPilot {found}, and the board's runtime is of NeuroPilot {wanted}.\n"
            f"Fix: add [sdk.neuropilot-{wanted}] to modelmake.toml, with the path of a NeuroPilot {wanted} SDK. If "
            "`neuronrt -v` on the board says otherwise, set runtime in the recipe's [target.NAME] to that"
        )
    if found not in _OWN_FLAGS:
        raise Mistake(f"the flags of ncc-tflite {version} are not known.\nFix: use NeuroPilot 6, 7 or 8")
    return version, _OWN_FLAGS[found]


def _refusals(
    ncc: Ncc, finished: sdk.Finished, model: graph.Graph, readable: importer.Readable
) -> list[dict[str, Any]]:
    if finished.status < 0:
        return []
    if log.import_failed(finished.printed):
        extensions = re.findall(r"\w+", _table(ncc, "--show-mtkext-ops"))
        return [
            {"op": node.op, "node": node.index, "output": node.output.name, "reason": reason, "fix": fix}
            for node, reason, fix in importer.unread(model, readable, extensions)
        ]
    outputs = {(node.index, node.op): node.output.name for node in model.nodes}
    return [
        {"op": op, "node": index, "output": outputs.get((index, op)), "reason": reason}
        for (index, op), reason in log.refused(finished.printed).items()
    ]


def _failure(finished: sdk.Finished, model: graph.Graph) -> Exception:
    if sides := log.bridge(finished.printed):
        option = "suppress_input" if sides[0] == "Input" else "suppress_output" if sides[1] == "Output" else None
        fix = f"set {option} = true in [compiler]" if option else "name the MDLA alone in arch"
        return Mistake(f"data needs converting between {' and '.join(sides)}, and disallow_bridge is set.\nFix: {fix}")
    if not finished.status and not log.gave_up(finished.printed):
        return ToolFailure(f"ncc-tflite exited with status 0, but wrote {'an empty' if _DLA.exists() else 'no'} DLA")
    products = [node for node in model.nodes if node.op == "BATCH_MATMUL"]
    suspect = next((node for node in products if node.input(1).constant or node.input(1).widened), None)
    if finished.status < 0 and suspect:
        return ToolFailure(
            f"ncc-tflite {finished.ending}\nFix: it is known to crash on a BATCH_MATMUL with constant weights, such "
            f'as "{suspect.output.name}". Write that as a Gemm in the source model'
        )
    return ToolFailure(f"ncc-tflite could not compile the model, and {finished.ending}")
