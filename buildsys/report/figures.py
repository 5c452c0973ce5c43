"""A variant's pictures. They are stored packed, each once, and unpacked when their variant is opened."""

import base64
import gzip
from collections.abc import Callable, Hashable
from typing import NamedTuple

from jinja2 import Environment
from markupsafe import Markup

from buildsys.manifest.document import Manifest
from buildsys.project.plan import Plan
from buildsys.report import examples, layers, placement
from buildsys.report.graphs import Graphs
from buildsys.report.variants import Variant
from cache.digest import digest_json


class Figure(NamedTuple):
    number: int
    packed: bytes

    @property
    def html(self) -> Markup:
        return Markup(gzip.decompress(self.packed).decode())

    @property
    def text(self) -> str:
        return base64.b64encode(self.packed).decode()


class Figures:
    """Each method gives a figure, or says why there is none."""

    def __init__(self, plan: Plan, templates: Environment) -> None:
        self._plan = plan
        self._templates = templates
        self._graphs = Graphs()
        self._made: dict[Hashable, Figure | None] = {}
        self.later: dict[int, Figure] = {}
        """The figures that the page must carry for its script to unpack."""

    def defer(self, figure: Figure) -> int:
        self.later[figure.number] = figure
        return figure.number

    def graph(self, variant: Variant, manifest: Manifest) -> tuple[str | None, Figure | str]:
        """Gives the name of the file that the figure shows, and the figure."""
        if not (found := self._graphs.placed(variant.folder, manifest)):
            return None, "No picture: the folder has no TFLite or ONNX model of this build."
        (name, graph), where = found, manifest.placement
        if len(graph.nodes) > placement.MOST_NODES:
            return None, f"No picture: {name} has over {placement.MOST_NODES:,} nodes."
        key = (graph, digest_json(where.to_json()))
        drawable = any(not node.constant for node in graph.nodes)
        figure = self._figure("graph", key, lambda: placement.picture(graph, where) if drawable else None)
        return name, figure or f"No picture: nothing in {name} depends on an input."

    def layers(self, variant: Variant, manifest: Manifest) -> Figure | str:
        measured = manifest.layer_errors
        if not measured or measured.reason:
            return f"Not measured: {measured.reason if measured else _why_no_layers(manifest)}."
        if not (graph := self._graphs.quantized(variant.folder, manifest)):
            return "Not shown: quantized.tflite is missing, or has changed."
        figure = self._figure("layers", (graph, *measured.sqnr_db), lambda: layers.chart(graph, measured.sqnr_db))
        return figure or "Not measured: no layer has a twin in the float model."

    def samples(self, variant: Variant, manifest: Manifest) -> Figure | str:
        if self._plan.settings.private_samples:
            return "Left out, since private_samples is set."
        if not manifest.examples:
            return "None were kept." if manifest.measured_on else "Not measured."
        digest, classes = manifest.examples.digest, variant.classes
        names = examples.file_names(self._plan, variant)
        precision, differ = variant.planned.variant.precision, bool(manifest.metrics.get("worst_samples"))

        def context() -> dict[str, object] | None:
            found = examples.load(self._plan, digest)
            shown = {"examples": found, "names": dict(enumerate(names)), "classes": dict(enumerate(classes))}
            return shown | {"precision": precision, "differ": differ} if found else None

        return self._figure("samples", (digest, names, classes, precision, differ), context) or (
            "Not on this machine: samples never go to a shared cache, and a local one may be cleaned. "
            f"To run its tools here: doit -a {variant.planned.task('validate')} report"
        )

    def _figure(self, name: str, key: Hashable, context: Callable[[], dict[str, object] | None]) -> Figure | None:
        if (name, key) not in self._made:
            html = self._templates.get_template(f"{name}.html").render(found) if (found := context()) else None
            packed = html and gzip.compress(html.encode(), 6, mtime=0)
            self._made[name, key] = Figure(len(self._made), packed) if packed else None
        return self._made[name, key]


def _why_no_layers(manifest: Manifest) -> str:
    validator = manifest.built_from.stages.get("validate") if manifest.built_from else None
    if not validator:
        return "the manifest is from an earlier modelmake"
    if not (validator.finished and manifest.measured_on):
        return "it comes with the comparison of accuracy, which was not made"
    if not validator.options.get("layer_errors"):
        return "layer_errors is not set in [validate]" if validator.driver == "compare" else "the validator is not ours"
    return "that needs a model which ai-edge-quantizer has made from a float one, with integer weights"
