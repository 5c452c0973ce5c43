"""Tells which Ethos-U a model was compiled for, from the command stream that Vela put in it."""

import struct
from collections.abc import Mapping
from typing import Any

from toolchains.formats.tflite.graph import Graph

_PRODUCTS = {0: "u55", 1: "u65", 2: "u85"}


def describe(model: Graph) -> dict[str, str]:
    """The stream opens with a mark, and then with an order that holds the NPU's CONFIG register."""
    node = next(node for node in model.nodes if node.op == "ethos-u")
    if len(head := bytes(node.input(0).data[:12])) < 12:
        return {}
    mark, order, config = struct.unpack("<4sII", head)
    if mark != b"COP1" or order & 255 != 1 or config >> 28 not in _PRODUCTS:
        return {}
    return {"config": f"ethos-{_PRODUCTS[config >> 28]}-{2 ** (config & 15)}"}


def match(
    made: Mapping[str, Any], origin: str, target: str, options: Mapping[str, object], runtime: str | None
) -> tuple[bool, str] | None:
    wanted = options.get("accelerator_config")
    if not (made["config"] and wanted):
        return None
    if made["config"] != wanted:
        return False, f"not for this target ({wanted}): {origin}"
    return True, f"for this target: {origin}"
