from __future__ import annotations

import multiprocessing
import os
import runpy
import sys
from pathlib import Path
from typing import Any

from ethosu.vela.tflite.Model import Model

from toolchains.errors import ToolFailure
from toolchains.formats.tflite import compiled, reader
from toolchains.formats.tflite.flatbuffer import Damaged
from toolchains.formats.tflite.graph import Graph, Node
from toolchains.placement import costs
from toolchains.vendors.arm.vela import log

_OP = "ethos-u"
_SCRATCH, _FAST_SCRATCH = 2, 3
"""These are positions among that operator's inputs."""


def compile_model(**flags: Any) -> dict[str, Any]:
    data = bytearray(Path("model.tflite").read_bytes())
    rewrites = _close_shapes(data)
    Path("model.tflite").write_bytes(data)
    before = reader.read(data)

    printed = _run_vela(flags)
    try:
        after = reader.view("output/model_vela.tflite")
        summary = next(Path("output").glob("model_summary_*.csv")).read_text()
    except (Damaged, OSError, StopIteration):
        raise ToolFailure("Vela exited with status 0, but wrote no readable model") from None
    if log.accelerator(summary) != flags["accelerator_config"]:
        raise ToolFailure(f"Vela compiled for {log.accelerator(summary)}, not {flags['accelerator_config']}")
    compiled.require_same_edges("Vela", before, after)
    reasons = log.reasons(printed)

    def explain(node: Node) -> tuple[str, str]:
        reason = next((reasons[each.name] for each in node.outputs if each.name in reasons), "Vela gave no reason")
        return reason, log.fix_for(reason)

    placement = compiled.placement("Vela", [_OP], before, after, explain)
    metrics = log.estimates(summary)
    metrics |= {"arena_bytes": _arena_bytes(after), "latency_ms": metrics["npu_time_ms"]}
    Path("output/model_vela.tflite").rename("result.tflite")
    return {"placement": placement, "metrics": metrics, "rewrites": rewrites}


def _arena_bytes(graph: Graph) -> int:
    """The fast scratch tensor is the scratch tensor again, or lies within it, or is in an SRAM of its own."""
    on_npu = [node for node in graph.nodes if node.op == _OP]
    apart = {node.input(_FAST_SCRATCH) for node in on_npu} - {node.input(_SCRATCH) for node in on_npu}
    return costs.arena_bytes(graph, apart)


def _close_shapes(data: bytearray) -> list[str]:
    """Vela leaves to the CPU any tensor whose signature holds -1, even when its shape is known."""
    main, count = Model.GetRootAsModel(data, 0).Subgraphs(0), 0
    for tensor in map(main.Tensors, range(main.TensorsLength())):
        if tensor.ShapeSignatureLength() == tensor.ShapeLength() > 0 and -1 in tensor.ShapeSignatureAsNumpy():
            tensor.ShapeSignatureAsNumpy()[:] = tensor.ShapeAsNumpy()
            count += 1
    return [f"fixed the open dimensions of {count} tensors"] if count else []


def _as_a_command(arguments: list[str]) -> None:
    with open("printed", "wb") as printed:
        for number in (1, 2):
            os.dup2(printed.fileno(), number)
    sys.argv[1:] = arguments
    runpy.run_module("ethosu.vela", run_name="__main__", alter_sys=True)


def _run_vela(flags: dict[str, Any]) -> str:
    config = Path("config.ini").resolve() if Path("config.ini").exists() else "Arm/vela.ini"
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if value is not None]
    arguments += [f"--config={config}", "--output-dir=output", "model.tflite"]
    print("vela", *arguments, flush=True)
    # A process of its own, since it may crash; and a fork, since it has been imported already.
    vela = multiprocessing.get_context("fork").Process(target=_as_a_command, args=(arguments,))
    vela.start()
    vela.join()
    printed = Path("printed").read_text(errors="replace")
    print(printed)
    if vela.exitcode:
        fix = "\nFix: Vela has met a layer that it cannot handle. Try another version, or smaller strides"
        crashed = vela.exitcode < 0 or "RuntimeError" in printed or "AssertionError" in printed
        raise ToolFailure(f"Vela exited with status {vela.exitcode}{fix * crashed}")
    return printed
