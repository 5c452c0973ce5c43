"""Readies a float model for calibration: plain weights, no needless change of layout, and operators that NPUs take."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from toolchains.errors import brief
from toolchains.formats.tflite import file, reader, versions, widening, writer
from toolchains.formats.tflite.graph import Graph, Node
from toolchains.formats.tflite.rewrites import activations
from toolchains.formats.tflite.rewrites.constants import Constants
from toolchains.formats.tflite.rewrites.parts import Rewrite
from toolchains.formats.tflite.rewrites.wiring import rewritten
from toolchains.formats.tflite.runner import Axes
from toolchains.formats.tflite.runtime import Runtime
from toolchains.formats.tflite.simplifying import curves, fusing, integer_forms, normalizations
from toolchains.formats.tflite.simplifying.passes import simplified
from toolchains.metrics.closeness import relative_errors
from toolchains.placement.legalizing import account, verify
from toolchains.placement.legalizing.search import Legalized
from toolchains.samples import stream

_WIDE, _RESULT = "wide.tflite", "result.tflite"
_SAMPLES, _TOLERANCE = 2, 0.005


def prepare(bits: int, input_axes: Axes) -> dict[str, Any]:
    model, warnings = file.load("model.tflite"), []
    rewrites = widening.to_float32(model)
    file.drop_unused_tensors(model)
    file.save(model, _WIDE)
    data, graph, _ = verify.read_original(_WIDE)
    result, lines = prepared(graph, bits)
    result = replace(result, nodes=tuple(replace(node, version=versions.true_version(node)) for node in result.nodes))
    file.save(writer.write(data, graph, result), _RESULT)
    if lines and (fault := _fault(input_axes)):
        shutil.copyfile(_WIDE, _RESULT)
        lines, warnings = [], [f"the model's operators are left as they are, since rewriting them {fault}"]
    return reader.view(_RESULT).describe() | {"rewrites": rewrites + lines, "warnings": warnings}


def steady(input_axes: Axes) -> dict[str, Any]:
    """Rewrites a prepared model's normalizations. With no `rewrites`, the result is not to be used."""
    shutil.copyfile("model.tflite", _WIDE)
    data, graph, _ = verify.read_original(_WIDE)
    result, count = normalizations.steadied(graph)
    file.save(writer.write(data, graph, result), _RESULT)
    line = f"scaled the rows of {count} normalizations before they are squared"
    return reader.view(_RESULT).describe() | {"rewrites": [line] if count and not _fault(input_axes) else []}


def prepared(original: Graph, bits: int) -> tuple[Graph, list[str]]:
    """Gives the new graph, and the manifest's lines."""
    constants, changes = Constants(original), list[tuple[Rewrite, Node]]()

    def applied(graph: Graph, *rewrites: Rewrite) -> Graph:
        def first_that_applies(node: Node) -> list[Node] | None:
            floats = node.output.dtype == "float32" and not node.option("fused_activation_function")
            for rewrite in rewrites if constants.unsettled.isdisjoint(node.outputs) else ():
                with suppress(ValueError):  # An operand is not the constant that the rewrite needs.
                    if (not rewrite.ops or (node.op in rewrite.ops and floats)) and (nodes := rewrite.apply(node)):
                        changes.append((rewrite, node))
                        return nodes
            return None

        return rewritten(graph, first_that_applies)

    graph = simplified(applied(original, constants.rewrite), constants.unsettled)
    plainer = list(_differences(original, graph))
    graph = simplified(applied(graph, *integer_forms.rewrites(graph, 8)), constants.unsettled)
    respelt = curves.recognise(graph, activations.FOR_INTEGERS)
    spelt_anew = [each.op for each in respelt.nodes] != [each.op for each in graph.nodes]
    # Simplifying would join again what is taken apart for 16 bits, so that comes last.
    graph = fusing.fuse(applied(respelt, *integer_forms.rewrites(respelt, bits)))
    lines = [f"simplified the graph, which takes out {', '.join(plainer)}"] * bool(plainer)
    lines += ["spelt its Mish or GELU activations in a form that quantizes well"] * spelt_anew
    lines += account.lines(Legalized(graph, changes))
    return graph if lines else original, lines


def _differences(before: Graph, after: Graph) -> Iterator[str]:
    fewer = Counter(node.op for node in before.nodes) - Counter(node.op for node in after.nodes)
    return (f"{count} {op}" for op, count in fewer.most_common())


def _fault(input_axes: Axes) -> str | None:
    samples = list(islice(stream.read("samples.bin"), _SAMPLES))
    try:
        runtimes = list(map(Runtime, (_WIDE, _RESULT)))
        output_axes = [None] * len(runtimes[0].interpreter.get_output_details())
        errors = relative_errors(
            *([each.run(sample, input_axes, output_axes) for sample in samples] for each in runtimes)
        )
    except (RuntimeError, ValueError) as error:
        return f"gives a model that LiteRT cannot run: {brief(error)}"
    return "changes its outputs" if max(errors) > _TOLERANCE else None
