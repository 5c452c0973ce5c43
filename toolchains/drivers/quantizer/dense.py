"""Makes a convolution of each dense layer that has a scale for each channel, since only that form runs on every NPU."""

from pathlib import Path
from typing import Any

from toolchains.drivers.quantizer.in_litert import finish
from toolchains.formats.tflite import reader, writer
from toolchains.formats.tflite.rewrites.layers import dense_as_convolution
from toolchains.formats.tflite.rewrites.wiring import rewritten


def as_convolutions() -> dict[str, Any]:
    graph = reader.read(data := Path("model.tflite").read_bytes())
    layers = (node for node in graph.nodes if node.op == "FULLY_CONNECTED")
    changes = {node: nodes for node in layers if (nodes := dense_as_convolution(node))}
    line = f"gave {len(changes)} dense layers a scale for each channel, and made them 1x1 convolutions"
    return finish(writer.write(data, graph, rewritten(graph, changes.get))) | {"rewrites": [line] * bool(changes)}
