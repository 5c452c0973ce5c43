"""Runs a rewritten model against its original."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from toolchains.errors import ToolFailure, brief
from toolchains.formats.tflite import file, reader, repair, writer
from toolchains.formats.tflite.graph import Graph, Tensor
from toolchains.formats.tflite.runner import Array, Axes, TfliteSession
from toolchains.formats.tflite.runtime import details_after_a_run, open_with
from toolchains.metrics.closeness import worst_sqnr_db
from toolchains.placement.legalizing.search import Legalized

_PROBES = 2
_FLOAT_ERROR = 1e-4
"""The error that is allowed, as a share of an output's largest value.

It allows for another order of float additions, and is far below one 8-bit step.
"""


def read_original(path: str) -> tuple[bytes, Graph, bool]:
    """Gives the model to rewrite, with the shapes that a run shows: its bytes, its graph, and whether it ran."""
    details, model = details_after_a_run(path), file.load(path)
    data = file.pack(model) if repair.store_shapes(model, details or ()) else Path(path).read_bytes()
    return data, reader.read(data), details is not None


def _open(path: str) -> TfliteSession:
    return TfliteSession(open_with(path, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"))


def _run(runner: TfliteSession, sample: Sequence[Array], axes: Axes | None = None) -> list[Array]:
    return runner.run(
        sample, axes or [None] * len(runner.inputs), [None] * len(runner.interpreter.get_output_details())
    )


def _close(want: Array, got: Array, step: float = 0) -> bool:
    want, got = want.astype(np.float64), got.astype(np.float64)
    room = step + _FLOAT_ERROR * np.abs(want[np.isfinite(want)]).max(initial=step)
    return want.shape == got.shape and bool(np.allclose(got, want, rtol=0, atol=room, equal_nan=True))


def _pairs(original: str, rewritten: str, samples: Iterable[list[Array]] | None, axes: Axes | None) -> Iterator[Any]:
    first, second = _open(original), _open(rewritten)
    # The second model makes up the inputs, since it may take integers where the first takes floats.
    for sample in samples or map(second.probe, range(_PROBES)):
        yield _run(first, sample, axes), _run(second, sample, axes)


def error_db(
    original: str, rewritten: str, samples: Iterable[list[Array]] | None = None, axes: Axes | None = None
) -> float:
    """Gives the worst output's signal-to-noise ratio, on the samples or else on random inputs."""
    return worst_sqnr_db(_pairs(original, rewritten, samples, axes if samples else None))


def require_exact(original: str, rewritten: str, data: bytes, graph: Graph, done: Legalized, way_out: str) -> str:
    """Says how close the two files' outputs are, for the manifest, and raises ToolFailure if they differ.

    `graph` is that of `data`, and `done` is what the second file was written from.
    """
    try:
        if all(
            _close(*outputs) for pair in _pairs(original, rewritten, None, None) for outputs in zip(*pair, strict=True)
        ):
            return "gives the original's outputs on random inputs"
        if _differs_only_in_rounding(data, graph, done):
            return "is within one rounding step of the original at each rewritten node, and equal elsewhere"
        fault = "changed its outputs"
    except (RuntimeError, ValueError) as error:
        fault = f"made a model that LiteRT cannot run ({brief(error)})"
    raise ToolFailure(
        f"rewrites that should be exact {fault}. That is a fault in modelmake.\n"
        f"Fix: report it, with this log. Until then, {way_out}"
    )


def _differs_only_in_rounding(data: bytes, graph: Graph, done: Legalized) -> bool:
    """The kernels of two operators may round the same sum differently, and later layers enlarge that.

    So the rewritten graph is cut after each rewritten node, and goes on from there with the original's values.
    """
    written = {tensor for node in done.graph.nodes for tensor in node.outputs}
    in_both = written.intersection(graph.tensors).difference(graph.outputs)
    cuts = list(dict.fromkeys(node.output for _, node in done.restructured if node.output in in_both))
    fed = {tensor: replace(tensor, name=f"{tensor.name}/fed") for tensor in cuts}
    nodes = tuple(replace(node, inputs=tuple(fed.get(each, each) for each in node.inputs)) for node in done.graph.nodes)

    def opened(edited: Graph, more_inputs: Iterable[Tensor], path: str) -> TfliteSession:
        edited = replace(edited, inputs=(*edited.inputs, *more_inputs), outputs=(*edited.outputs, *cuts))
        file.save(writer.write(data, graph, edited), path)
        return _open(path)

    first = opened(graph, (), "original-cut.tflite")
    second = opened(replace(done.graph, nodes=nodes), fed.values(), "rewritten-cut.tflite")
    rewritten = {node.output for _, node in done.restructured}
    pairs = zip((*graph.outputs, *cuts), (*done.graph.outputs, *cuts), strict=True)
    steps = [new.scale or 0 if {old, new} & rewritten else 0 for old, new in pairs]
    for seed in range(_PROBES):
        sample = second.probe(seed)[: len(graph.inputs)]
        wanted = _run(first, sample)
        found = _run(second, [*sample, *wanted[len(graph.outputs) :]])
        if not all(map(_close, wanted, found, steps)):
            return False
    return True
