"""Tells what a model with Qualcomm's context binaries in it was compiled for."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx

OP = "EPContext"


class Context(NamedTuple):
    release: str | None
    """The release of QAIRT that compiled it."""
    soc_model: int | None
    soc: str | None
    """The name that the compiler knows the SoC by."""
    archs: tuple[int, ...]
    """It names one Hexagon version, or two if the compiler fell back from the SoC's own."""


def read(model: onnx.ModelProto) -> Context | None:
    """The SoC and the Hexagon version are in the binary's settings, as text. Only those show a fall-back."""
    nodes = [{each.name: each.s for each in node.attribute} for node in model.graph.node if node.op_type == OP]
    if not (nodes := [each for each in nodes if b"qnn" in each.get("source", b"").lower()]):
        return None
    binary = b"".join(each.get("ep_cache_context", b"") for each in nodes)
    release = re.search(rb"\d{1,4}\.\d{1,4}", nodes[0].get("ep_sdk_version", b""))
    soc = re.search(rb"soc_type=(\w{1,20})", binary)
    archs = sorted(set(map(int, re.findall(rb"arch=(\d\d)\b", binary))))
    asked = (each.value for each in model.metadata_props if each.key == "ep_compatibility_info.QNNExecutionProvider")
    number = re.match(r"v2(?::[\d.]+){4}:(\d{1,6}):", str(next(asked, "")))
    return Context(
        release[0].decode() if release else None,
        int(number[1]) if number else None,
        soc[1].decode() if soc else None,
        tuple(archs),
    )


def describe(model: onnx.ModelProto) -> dict[str, object] | None:
    if not (found := read(model)):
        return None
    htp = f"HTP v{found.archs[-1]}" if found.archs else None
    return {
        "compiler": f"QAIRT {found.release}" if found.release else "QAIRT",
        "config": f"{found.soc} ({htp})" if found.soc and htp else htp,
        **found._asdict(),
    }


def match(
    made: Mapping[str, Any], origin: str, target: str, options: Mapping[str, object], runtime: str | None
) -> tuple[bool | None, str]:
    found, arch = Context(*(made[field] for field in Context._fields)), options.get("htp_arch")
    if len(found.archs) > 1:
        return False, f"not for this target: {origin}, though that SoC has no HTP"
    if found.archs and arch not in found.archs:
        return False, f"not for this target (HTP v{arch}): {origin}"
    if runtime and found.release and _numbers(runtime) < _numbers(found.release):
        return False, f"too new for this target (QAIRT {runtime}): {origin}"
    # Releases before 2.49 record the SoC's name, but not its number.
    if found.soc_model == options.get("soc_model") if found.soc_model else str(found.soc).lower() == target:
        return True, f"for this target: {origin}"
    if found.archs:
        return None, f"{origin}; the HTP version is this target's, so it may load"
    return None, f"{origin}; for which version, the file does not say"


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]
