from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Any

from ethosu.vela.tflite.Model import Model

from toolchains.drivers.vela import log
from toolchains.errors import Mistake, ToolFailure
from toolchains.tflite import graph, reader
from toolchains.tflite.flatbuffer import Damaged

_NPU_OP = "ethos-u"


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
    for side in ("inputs", "outputs"):
        wanted, found = ([(each.name, each.dtype) for each in getattr(one, side)] for one in (before, after))
        if wanted != found:
            raise ToolFailure(f"Vela changed the model's {side} from {wanted} to {found}")

    placement = _placement(before, after, printed)
    if not placement["partitions"]:
        causes = dict.fromkeys(f"{each['op']}: {each['reason']}" for each in placement["refusals"])
        raise Mistake(
            "\n".join(["Vela put no operator on the NPU.", *list(causes)[:5]])
            + f"\nFix: {log.fix_for(' '.join(causes))}"
        )
    Path("output/model_vela.tflite").rename("result.tflite")
    return {"placement": placement, "metrics": log.estimates(summary), "rewrites": rewrites}


def _close_shapes(data: bytearray) -> list[str]:
    """Vela leaves to the CPU any tensor whose signature holds -1, even when its shape is known."""
    main, count = Model.GetRootAsModel(data, 0).Subgraphs(0), 0
    for tensor in map(main.Tensors, range(main.TensorsLength())):
        if tensor.ShapeSignatureLength() == tensor.ShapeLength() > 0 and -1 in tensor.ShapeSignatureAsNumpy():
            tensor.ShapeSignatureAsNumpy()[:] = tensor.ShapeAsNumpy()
            count += 1
    return [f"fixed the open dimensions of {count} tensors"] if count else []


def _run_vela(flags: dict[str, Any]) -> str:
    config = Path("config.ini").resolve() if Path("config.ini").exists() else "Arm/vela.ini"
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if value is not None]
    arguments += [f"--config={config}", "--output-dir=output", "model.tflite"]
    print("vela", *arguments)
    vela = subprocess.run(
        [sys.executable, "-m", "ethosu.vela", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    printed = vela.stdout.decode(errors="replace")
    print(printed)
    if vela.returncode:
        fix = "\nFix: Vela has met a layer that it cannot handle. Try another version, or smaller strides"
        crashed = vela.returncode < 0 or "RuntimeError" in printed or "AssertionError" in printed
        raise ToolFailure(f"Vela exited with status {vela.returncode}{fix * crashed}")
    return printed


def _placement(before: graph.Graph, after: graph.Graph, printed: str) -> dict[str, Any]:
    """Counted in the compiled file. Vela's own counts are of its inner operators, and differ by version."""
    on_cpu, reasons = [node for node in after.nodes if node.op != _NPU_OP], log.reasons(printed)
    refusals = []
    for node in on_cpu:
        names = [tensor.name for tensor in node.outputs]
        reason = next((reasons[name] for name in names if name in reasons), "Vela gave no reason")
        if any(tensor.dtype == "float32" for tensor in (*node.inputs, *node.outputs)):
            reason = "it works on float32 values"
        fix = log.fix_for(reason)
        if node.op in graph.CASTS and {*node.inputs, *node.outputs} & {*after.inputs, *after.outputs}:
            fix = "use integer input_type and output_type in [converter]"
        refusals.append({"op": node.op, "output": next(iter(names), ""), "reason": reason, "fix": fix})
    return {
        "evidence": "compiler",
        "loads": True,
        "accelerator_ops": max(0, len(before.nodes) - len(on_cpu)),
        "cpu_ops": len(on_cpu),
        "partitions": len(after.nodes) - len(on_cpu),
        "refusals": refusals,
    }
