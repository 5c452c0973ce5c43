"""Opens a model file of any known format, and describes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildsys.inspection.compiled import compiled_by
from toolchains.errors import Mistake, brief
from toolchains.formats import Format, formats
from toolchains.formats.kinds import what_it_is
from toolchains.formats.tflite.graph import Graph


@dataclass(frozen=True)
class Opened:
    name: str
    facts: dict[str, Any]
    """The fields of `modelmake inspect --json` that depend on no target."""
    graph: Graph | None
    """The model, if it is in the form whose placement can be predicted."""


def open_model(name: str) -> Opened:
    kind = _format_of(name)
    model = kind.contents.read(name)
    try:
        compiled = compiled_by(kind.suffix, model)
        described = kind.contents.describe(model, name, bool(compiled))
    except (LookupError, TypeError, ValueError) as error:
        raise Mistake(f"{name} is damaged: {brief(error)}.\nFix: export or download it again") from None
    facts = {
        "file": name,
        "size": Path(name).stat().st_size,
        "format": kind.name,
        "precision": described.precision,
        "inputs": described.inputs,
        "outputs": described.outputs,
        "operators": described.operators,
        **described.versions,
        "macs": described.macs,
        "oldest_runtime": described.oldest_runtime,
        "custom_ops": list(described.custom_ops),
        "compiled": compiled,
        "warnings": list(described.warnings),
    }
    return Opened(name, facts, model if isinstance(model, Graph) else None)


def _format_of(name: str) -> Format:
    """A file's first bytes tell its format, whatever its name says."""
    path, known = Path(name), formats()
    fix = f"name a {' or '.join(known)} file"
    if not path.is_file():
        fault = "is a folder" if path.is_dir() else "is not a regular file" if path.exists() else "does not exist"
        raise Mistake(f"{name} {fault}.\nFix: {fix}")
    with path.open("rb") as file:
        head = file.read(64)
    for each in known.values():
        if head.startswith(each.magic[1], each.magic[0]):
            return each
    other, by_name = what_it_is(head), known.get(path.suffix.lower())
    if by_name and by_name.magic_is_optional and not other:
        return by_name
    unmarked = f"lacks the marks of {'both' if len(known) == 2 else 'them all'}"
    fault = f"starts like {other}" if other else unmarked if head else "is empty"
    fix = "git lfs pull" if "LFS" in fault else f"{fix}, or export or download it again"
    raise Mistake(
        f"{name} is not a {' or '.join(each.title for each in known.values())} model: it {fault}.\nFix: {fix}"
    )
