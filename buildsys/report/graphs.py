"""The graphs of the models in a variant's folder. Reading them here costs a build nothing."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from buildsys.inspection.compiled import compiled_by
from buildsys.manifest.document import Manifest
from cache.digest import digest_file
from toolchains.errors import Mistake
from toolchains.formats import formats


class Node(NamedTuple):
    op: str
    name: str
    results: tuple[str, ...]
    shape: tuple[int | str, ...]
    dtype: str
    sources: tuple[int, ...]
    """The places in `Graph.nodes` of the nodes that it reads."""
    number: int | None = None
    """Its place in the file. An input or an output has none."""
    constant: bool = False
    """It reads nothing that depends on an input."""


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]
    """The inputs, then the operators in the order in which they run, then the outputs."""


class Graphs:
    """Reads each graph once, however many variants have its bytes."""

    def __init__(self) -> None:
        self._read: dict[str, Graph | None] = {}

    def placed(self, folder: Path, manifest: Manifest) -> tuple[str, Graph] | None:
        """The last form of the model whose operators can still be seen, and its file's name."""
        candidates = [(path, manifest.digest) for path in folder.glob("*") if path.name == manifest.artifact]
        candidates += _made_by("quantize", folder.glob("quantized.*"), manifest)
        if manifest.built_from:  # Only a digest tells that an export is still this variant's.
            candidates += (each for each in _made_by("export", folder.parent.glob("exported*"), manifest) if each[1])
        return next(((path.name, graph) for path, digest in candidates if (graph := self._of(path, digest))), None)

    def quantized(self, folder: Path, manifest: Manifest) -> Graph | None:
        return self._of(*_made_by("quantize", iter([folder / "quantized.tflite"]), manifest)[0])

    def _of(self, path: Path, wanted: str | None) -> Graph | None:
        if wanted in self._read:
            return self._read[wanted]
        if path.suffix in formats():
            with suppress(OSError):
                digest = digest_file(path)
                if wanted in (None, digest):
                    self._read[digest] = self._read.get(digest) or _read(path)
                    return self._read[digest]
        return None


def _made_by(stage: str, paths: Iterator[Path], manifest: Manifest) -> list[tuple[Path, str | None]]:
    found = manifest.built_from.stages.get(stage) if manifest.built_from else None
    return [(path, found.result if found else None) for path in sorted(paths)]


def _read(path: Path) -> Graph | None:
    """Gives None for a file that is damaged, or whose operators a vendor's compiler has hidden."""
    contents = formats()[path.suffix].contents
    try:
        model = contents.read(str(path))
    except Mistake:
        return None
    nodes: list[Node] = []
    makers: dict[Hashable, int] = {}
    for each in () if compiled_by(path.suffix, model) else contents.outline(model):
        sources = tuple(dict.fromkeys(makers[tensor] for tensor in each.reads if tensor in makers))
        constant = each.number is not None and all(nodes[source].constant for source in sources)
        makers |= dict.fromkeys(each.writes, len(nodes))
        nodes.append(Node(each.op, each.name, each.results, each.shape, each.dtype, sources, each.number, constant))
    return Graph(tuple(nodes)) if nodes else None
