"""What `modelmake inspect` and the report show of a TFLite model."""

import mmap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from toolchains.formats import Description, Operation
from toolchains.formats.tflite import kernels, loading, macs, reader
from toolchains.formats.tflite.flatbuffer import Damaged
from toolchains.formats.tflite.graph import Graph, precision, unquantized

_PLACEHOLDERS = "some of its sizes are open, so the stored ones, and the MACs counted from them, may be too small"


def read(path: str) -> Graph:
    """Maps the file into memory, since the weights are never looked at."""
    try:
        with Path(path).open("rb") as file:
            return reader.read(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    except (Damaged, ValueError) as damage:  # An empty file cannot be mapped.
        raise reader.unreadable(path, damage) from None


def describe(model: Graph, path: str, compiled: bool) -> Description:
    nodes, kind = (*model.nodes, *model.inner), precision(model)
    counts = Counter((node.op, node.version) for node in nodes)
    in_float = Counter(unquantized(model) if kind in ("int8", "uint8", "int16x8", "int16") else ())
    oldest = loading.oldest_runtime(model)
    hazards = loading.objections(model, oldest or kernels.RELEASES[-1])
    return Description(
        kind,
        inputs=[tensor.describe() for tensor in model.inputs],
        outputs=[tensor.describe() for tensor in model.outputs],
        operators=[{"op": op, "version": version, "count": count} for (op, version), count in counts.most_common()],
        macs=None if compiled else sum(map(macs.count, model.nodes)),
        oldest_runtime=oldest,
        custom_ops=sorted({node.op for node in nodes if node.custom} - set(kernels.CUSTOM)),
        warnings=[
            *[_PLACEHOLDERS] * any(-1 in tensor.signature[1:] for tensor in model.tensors),
            *dict.fromkeys(f"{each.reason}\nFix: {each.fix}" for each in hazards),
            *(f"{count} {op} still compute{'s' * (count == 1)} in float" for op, count in in_float.items()),
        ],
    )


def outline(model: Graph) -> Iterator[Operation]:
    for each in model.inputs:
        yield Operation("input", each.name, each.shape, each.dtype, writes=[each])
    for node in model.nodes:
        first, written = node.output, [each for each in node.outputs if not each.absent]
        results = tuple(each.name for each in written)
        yield Operation(node.op, first.name, first.shape, first.dtype, node.inputs, written, results, node.index)
    for each in model.outputs:
        yield Operation("output", each.name, each.shape, each.dtype, reads=[each])
