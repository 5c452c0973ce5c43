"""The compiler's importer reads some versions of some operators, and does not say which one it has missed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from toolchains.formats.tflite import reader, versions
from toolchains.formats.tflite.flatbuffer import root
from toolchains.formats.tflite.graph import Graph, Node

Readable = Mapping[str, Sequence[int]]
"""By operator. Empty if the compiler did not say."""

_CODES, _VERSION = 1, 2  # slots of the model, and of an operator's code
_UNKNOWN = "its importer does not read this operator"
_REPLACE = "replace it in the source model, or move it to your own code"
_OTHER_SPEC = 'set export_spec in [converter] to that of the SDK, such as "npsdk_v6", or to "builtin_ignore_version"'
_UNGROUP = "it is a grouped convolution, so convert with mtk_converter and decompose_grouped_conv2d_ops = true"


def _version_for(nodes: Sequence[Node], readable: Sequence[int]) -> int | None:
    """The lowest that is read, and that claims no less than the nodes need."""
    needed = max(map(versions.true_version, nodes), default=1)
    return next((version for version in readable if version >= needed), None)


def store_readable_versions(data: bytearray, readable: Readable) -> list[str]:
    """In place, and only where the stored version would be refused. Returns what it changed."""
    graph, changes = reader.read(data), []
    for code, table in zip(graph.codes, root(memoryview(data)).tables(_CODES), strict=True):
        known = readable.get(code.op, ())
        if code.custom or code.version in known or code.version <= 1:
            continue
        nodes = [node for node in (*graph.nodes, *graph.inner) if (node.op, node.version) == (code.op, code.version)]
        if version := _version_for(nodes, known):
            table.overwrite(_VERSION, "i", version)
            changes.append(f"stored {code.op} as version {version}, since ncc-tflite does not read {code.version}")
    return changes


def unread(graph: Graph, readable: Readable, extensions: Collection[str]) -> Iterator[tuple[Node, str, str]]:
    """For a model that was not imported: each node at fault, with the reason and the fix.

    `extensions` are the words that --show-mtkext-ops printed, since the form of its table is not known.
    """
    for node in graph.nodes:
        known = readable.get(node.op, ())
        if node.custom:
            if node.op not in extensions and node.op.removeprefix("MTKEXT_") not in extensions:
                yield node, _UNKNOWN, _OTHER_SPEC if node.op.startswith("MTK") else _REPLACE
        elif readable and not known:
            yield node, _UNKNOWN, _REPLACE
        elif known and node.version not in known and not _version_for([node], known):
            reason = f"it is version {node.version}, and the importer reads {', '.join(map(str, known))}"
            yield node, reason, _UNGROUP if node.grouped else f"{_REPLACE}; or try mtk_converter"
