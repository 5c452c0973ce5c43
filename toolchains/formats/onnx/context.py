"""Tells what a model with Qualcomm's context binaries in it was compiled for."""

from __future__ import annotations

import re
from typing import NamedTuple

import onnx

OP = "EPContext"


class Context(NamedTuple):
    release: str | None
    """Of QAIRT."""
    soc_model: int | None
    soc: str | None
    """The name that the compiler knows the SoC by."""
    archs: tuple[int, ...]
    """One Hexagon version; or two, if the compiler fell back from the SoC's own."""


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
