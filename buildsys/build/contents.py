"""Which files belong in `build/`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from buildsys.build.job import Outcome
from buildsys.execute.keys import Keys
from buildsys.execute.workspace import blob_of
from buildsys.project.layout import MANIFEST
from buildsys.project.variants import PlannedVariant
from cache.digest import Digest, digest_bytes
from cache.entry import Blob
from toolchains.action import Product

Files = dict[str, Blob | bytes]
"""By name: a blob in the store, or the bytes themselves."""


def log_name(stage: str, action: str) -> str:
    return f"{stage}.log" if action == stage else f"{stage}-{action}.log"


def _logs(stage: str, outcome: Outcome) -> Files:
    return {log_name(stage, done.action.name): done.entry.log for done in outcome.actions}


def export_files(exports: Sequence[tuple[PlannedVariant, Outcome]]) -> Files:
    files: Files = {}
    for planned, outcome in exports:
        files |= _logs("export", outcome)
        model = outcome.model
        if type(model.file) is Product and blob_of(model.file) not in files.values():
            first = f"exported{model.suffix}"
            name = f"exported-{Path(planned.folder).name}{model.suffix}" if first in files else first
            files[name] = blob_of(model.file)
    return files


def variant_files(planned: PlannedVariant, outcomes: Mapping[str, Outcome]) -> tuple[Files, dict[str, Any]]:
    """All but the manifest, and what the manifest says of the deliverable."""
    files: Files = {}
    artifact: dict[str, Any] = {}
    for stage, outcome in outcomes.items():
        if stage != "export":
            files |= _logs(stage, outcome)
        model = outcome.model
        if stage == "quantize" and type(model.file) is Product:
            files[f"quantized{model.suffix}"] = blob_of(model.file)
        if stage == "compile" and isinstance(model.file, Product):
            name = model.name or f"{planned.recipe}{model.suffix}"
            taken = files.get(name) not in (None, blob_of(model.file))
            if taken or name == MANIFEST or name.endswith(".log"):
                name = f"compiled-{name}"
            files |= {extra: blob_of(each) for extra, each in outcomes["export"].model.extras.items()}
            files[name] = blob_of(model.file)
            artifact = {"artifact": name, "digest": model.file.digest, "size": model.file.size}
    return files, artifact


def wrong_files(folder: str, files: Files, keys: Keys) -> Iterator[tuple[str, str]]:
    """The name of each file that is not as it should be, and how."""
    for name, content in files.items():
        found = keys.current(f"{folder}/{name}")
        if found != digest_of(content):
            yield name, "differs" if found else "is missing"


def digest_of(content: Blob | bytes) -> Digest:
    return digest_bytes(content) if isinstance(content, bytes) else content.digest
