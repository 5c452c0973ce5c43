"""Which files belong in `build/`, and putting them there."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from buildsys.engine import manifest
from buildsys.engine.job import Outcome
from buildsys.engine.keys import Keys
from buildsys.engine.workspace import blob_of
from buildsys.project.variants import PlannedVariant
from cache import atomic
from cache.digest import digest_bytes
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
            if taken or name == manifest.FILE or name.endswith(".log"):
                name = f"compiled-{name}"
            files |= {extra: blob_of(each) for extra, each in outcomes["export"].model.extras.items()}
            files[name] = blob_of(model.file)
            artifact = {"artifact": name, "digest": model.file.digest, "size": model.file.size}
    return files, artifact


def wrong_files(folder: str, files: Files, keys: Keys) -> Iterator[tuple[str, str]]:
    """The name of each file that is not as it should be, and how."""
    for name, content in files.items():
        found = keys.current(f"{folder}/{name}")
        if found != (digest_bytes(content) if isinstance(content, bytes) else content.digest):
            yield name, "differs" if found else "is missing"


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def keep_only(folder: Path, names: Files, with_folders: bool) -> None:
    for path in folder.glob("*"):
        if path.name not in names and (with_folders or not path.is_dir()):
            remove(path)


def publish(
    root: Path, folder: str, files: Files, keys: Keys, copy_out: Callable[[Iterable[tuple[Blob, Path]]], None]
) -> None:
    """Blobs first, so that a manifest is written only after everything that it speaks of."""
    wrong = [(files[name], root / folder / name) for name, _ in wrong_files(folder, files, keys)]
    for _, path in wrong:
        remove(path)
    copy_out((content, path) for content, path in wrong if isinstance(content, Blob))
    for content, path in wrong:
        if isinstance(content, bytes):
            atomic.write(path, content)
