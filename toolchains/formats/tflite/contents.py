"""What `modelmake inspect` and the report show of a TFLite model."""

import mmap
from collections.abc import Iterator
from pathlib import Path

from toolchains.formats import Operation
from toolchains.formats.tflite import reader
from toolchains.formats.tflite.flatbuffer import Damaged
from toolchains.formats.tflite.graph import Graph


def read(path: str) -> Graph:
    """Maps the file into memory, since the weights are never looked at."""
    try:
        with Path(path).open("rb") as file:
            return reader.read(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    except (Damaged, ValueError) as damage:  # An empty file cannot be mapped.
        raise reader.unreadable(path, damage) from None


def outline(model: Graph) -> Iterator[Operation]:
    for each in model.inputs:
        yield Operation("input", each.name, each.shape, each.dtype, writes=[each])
    for node in model.nodes:
        first, written = node.output, [each for each in node.outputs if not each.absent]
        results = tuple(each.name for each in written)
        yield Operation(node.op, first.name, first.shape, first.dtype, node.inputs, written, results, node.index)
    for each in model.outputs:
        yield Operation("output", each.name, each.shape, each.dtype, reads=[each])
