"""A variant's line in the table that closes a run."""

from collections.abc import Mapping
from typing import Any

from buildsys.manifest import wording
from buildsys.manifest.outgoing import Outgoing
from buildsys.project.variants import PlannedVariant
from buildsys.report.run_table import Row
from buildsys.text import show_size
from buildsys.verdict.judge import NOT_MEASURED

Manifest = Mapping[str, Any]


def result(manifest: Manifest) -> str:
    if manifest["passed"]:
        return "built" if manifest["accuracy"] == NOT_MEASURED else "passed"
    return "FAILED" if manifest["failures"] else "not validated"


def row(planned: PlannedVariant, manifest: Manifest) -> tuple[str, ...]:
    size = "-" if manifest["size"] is None else show_size(manifest["size"])
    file = f"{planned.folder}/{manifest['artifact'] or ''}"
    return planned.name, result(manifest), size, wording.cell(manifest), share(manifest), file


def row_of(planned: PlannedVariant, manifest: Manifest | None, outgoing: Outgoing) -> Row:
    if not manifest:
        return Row(planned.recipe, planned.name)
    cells, on_quantized = row(planned, manifest), manifest["measured_on"] == "quantized"
    public = outgoing.manifest({**manifest, "built_from": None}, public=True)
    texts = row(planned, public), public["warnings"]
    return Row(planned.recipe, planned.name, cells, manifest["passed"], manifest["warnings"], on_quantized, texts)


def share(manifest: Manifest) -> str:
    on_npu, on_cpu = manifest["placement"]["accelerator_ops"], manifest["placement"]["cpu_ops"]
    if on_npu is None or on_cpu is None:
        return NOT_MEASURED
    # Rounded down, so that 100% means all of them.
    text = f"{100 * on_npu // max(1, on_npu + on_cpu)}% ({on_npu}/{on_npu + on_cpu} ops)"
    if manifest["placement"]["loads"] is False:
        return "does not load"
    return f"{text}, predicted" if on_npu and manifest["placement"]["evidence"] == "predicted" else text
