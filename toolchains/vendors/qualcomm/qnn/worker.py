"""Compiles `model.onnx` into a context binary with ONNX Runtime's QNN provider, and runs that on the host."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import onnxruntime_qnn  # type: ignore[import-not-found]

from toolchains.errors import Mistake, ToolFailure, brief
from toolchains.formats.onnx import graph
from toolchains.formats.onnx.casts import CASTS
from toolchains.formats.onnx.runtime import Runtime
from toolchains.steps.onnx.worker import run_samples
from toolchains.vendors.qualcomm import context

_PROVIDER = onnxruntime_qnn.get_ep_name()
_LOG, _TRACE = Path("provider.log"), Path("qnn_op_trace.json")
_PREAMBLE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : ")
_FIX = "replace it in the source with operators that the HTP has"


def _settings(provider: Mapping[str, int | None], entries: Mapping[str, str]) -> Any:
    onnxruntime.register_execution_provider_library(_PROVIDER, onnxruntime_qnn.get_library_path())
    settings = onnxruntime.SessionOptions()
    for key, value in entries.items():
        settings.add_session_config_entry(key, value)
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == _PROVIDER]
    stated = {key: str(value) for key, value in provider.items() if value is not None}
    settings.add_provider_for_devices(devices, {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), **stated})
    return settings


def compile_model(soc_model: int, htp_arch: int, optimization_level: int, vtcm_mb: int | None) -> dict[str, object]:
    provider = {
        "soc_model": soc_model,
        "htp_arch": htp_arch,
        "vtcm_mb": vtcm_mb,
        "htp_graph_finalization_optimization_mode": optimization_level,
        "offload_graph_io_quantization": 0,  # Otherwise a float input or output costs an operator on the CPU.
        "enable_framework_op_trace": 1,
    }
    entries = {
        "ep.context_enable": "1",
        "ep.context_embed_mode": "1",
        "ep.context_file_path": "result.onnx",
    }
    try:
        with _logging_to(_LOG):
            onnxruntime.InferenceSession("model.onnx", _settings(provider, entries), enable_fallback=False)
    except Exception as error:  # ONNX Runtime's exceptions share no base.
        fix = _FIX if "OpType:" in str(error) else "replace the layer at fault in the source"
        cause = brief(Exception(_PREAMBLE.sub("", str(error))))
        raise ToolFailure(f"QNN cannot compile the model: {cause}\nFix: {fix}") from None

    source, compiled = graph.load("model.onnx"), graph.load("result.onnx") if Path("result.onnx").is_file() else None
    if not compiled or not (found := context.read(compiled)):
        raise _nothing_compiled(source, soc_model)
    _verify(found, source, compiled, soc_model, htp_arch)
    # It is stamped with this ONNX Runtime's IR version and every domain that it knows, which an older one refuses.
    graph.drop_unused_domains(compiled)
    compiled.ir_version = source.ir_version
    onnx.save(compiled, "result.onnx")
    return {"release": found.release, "placement": _placement(source, compiled)}


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    """The provider tells of some failures only on the standard error, from C++. The action's log gets a copy."""
    kept = os.dup(2)
    try:
        with path.open("wb") as file:
            os.dup2(file.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        sys.stderr.write(re.sub(r"\x1b\[[\d;]*m", "", path.read_text(errors="replace")))


def _nothing_compiled(source: onnx.ModelProto, soc_model: int) -> Exception:
    if failed := re.search(r"SetupBackend failed ([^\x1b\n]*)", _LOG.read_text(errors="replace")):
        if "INVALID_CONFIG" not in failed[1]:
            return ToolFailure(f"QNN cannot start its HTP backend: {failed[1]}")
        return Mistake(
            f"this release of QNN does not know soc_model {soc_model}, and compiled nothing.\n"
            "Fix: correct soc_model in [compiler]; for a new SoC, set a newer runtime"
        )
    kinds = ", ".join(sorted({node.op_type for node in _working(source)}))
    return Mistake(f"QNN put no operator on the HTP. The model has: {kinds}.\nFix: use operators that the HTP has")


def _working(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Leaves out constants, context binaries and casts. A cast counts with the operator that it serves."""
    return [node for node in model.graph.node if node.op_type not in (*CASTS, "Constant", context.OP)]


def _verify(
    found: context.Context, source: onnx.ModelProto, compiled: onnx.ModelProto, soc_model: int, htp_arch: int
) -> None:
    chip = f"soc_model {soc_model} is the {found.soc}"
    if not (found.archs and found.release):
        raise ToolFailure("the context binary does not say what it is for, so it cannot be checked")
    if len(found.archs) > 1:
        raise Mistake(
            f"{chip}, whose Hexagon v{found.archs[0]} has no HTP. QNN wrote a binary for v{found.archs[-1]} without "
            "a word, and the board cannot run it.\nFix: for a QRB5165, use the target voxl2-nnapi or voxl2-gpu"
        )
    if found.archs != (htp_arch,):
        raise Mistake(f"{chip}, an HTP v{found.archs[0]}, and not v{htp_arch}.\nFix: correct soc_model or htp_arch")
    for side in ("input", "output"):
        wanted, made = ([value.name for value in getattr(each.graph, side)] for each in (source, compiled))
        if wanted != made:
            raise ToolFailure(
                f"QNN changed the model's {side}s from {wanted} to {made}.\n"
                "Fix: export it without inputs that nothing reads"
            )


def _reason(entry: Mapping[str, str]) -> str:
    return brief(Exception(entry["reason"].partition(f"{entry['op_type']} node `")[0] or entry["reason"]), 200)


def _placement(source: onnx.ModelProto, compiled: onnx.ModelProto) -> dict[str, object]:
    """What is not in a context binary runs on the CPU."""
    left = [node for node in compiled.graph.node if node.op_type != context.OP]
    on_cpu = _working(compiled) or left
    unsupported = json.loads(_TRACE.read_text()).get("unsupported_nodes", ()) if _TRACE.is_file() else ()
    reasons = {key: _reason(each) for each in unsupported for key in (each["op_type"], each["node_name"])}
    refusals = [
        {
            "op": node.op_type,
            "name": node.name,
            "output": next(iter(node.output), None),
            "reason": reasons.get(node.name) or reasons.get(node.op_type) or "QNN left it to the CPU, with no reason",
            "fix": _FIX,
        }
        for node in on_cpu
    ]
    return {
        "evidence": "compiler",
        "loads": True,
        "accelerator_ops": max(1, len(_working(source)) - len(_working(compiled))),
        "cpu_ops": len(refusals),
        "partitions": len(compiled.graph.node) - len(left),
        "refusals": refusals,
        "mac_share": graph.mac_share_without(source, left),
    }


def infer(soc_model: int, htp_arch: int, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    try:
        runtime = Runtime("model.onnx", _settings({"soc_model": soc_model, "htp_arch": htp_arch}, {}))
    except Exception as error:
        raise ToolFailure(f"QNN cannot load the binary that it compiled: {brief(error)}") from None
    run_samples(runtime, inputs, outputs)
