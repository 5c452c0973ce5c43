"""Lays out the files of a variant's package in a folder. A board gets some of the same files."""

import gzip
import posixpath
import tarfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from buildsys.delivery import bill
from buildsys.delivery import labels as naming
from buildsys.execute.workspace import ActionFailed, blob_of
from buildsys.manifest import wording
from buildsys.manifest.document import NOT_MEASURED, Manifest
from buildsys.project.layout import ARCHIVE_SUFFIX, ARCHIVE_TIME, FOLDER, MANIFEST
from buildsys.project.plan import Plan
from buildsys.project.variants import PlannedVariant
from cache import atomic
from cache.digest import read_chunks
from cache.tiers import Cache
from toolchains.action import Product
from toolchains.driver import Job
from toolchains.errors import Mistake
from toolchains.launch import companions, firmware, programs
from toolchains.launch.buffers import tolerances
from toolchains.launch.package_spec import PackageSpec, Sample, input_for, output_for
from toolchains.launch.runners import route
from toolchains.samples import stream
from toolchains.steps import example

_OURS = (*programs.NAMES, naming.FILE, bill.FILE, MANIFEST, "sample", companions.FOLDER, firmware.FOLDER)


@dataclass(frozen=True)
class Contents:
    spec: PackageSpec
    folder: Path
    scratch: Path
    """A folder for the caller's own files."""

    @property
    def files(self) -> dict[str, Path]:
        found = (path for path in self.folder.rglob("*") if path.is_file())
        return dict(sorted((path.relative_to(self.folder).as_posix(), path) for path in found))


@contextmanager
def laid_out(
    plan: Plan,
    planned: PlannedVariant,
    built: Manifest,
    labels: Sequence[str],
    job: Job,
    cache: Cache,
    real: bool,
    commit: str | None = None,
) -> Iterator[Contents]:
    """`built` is the host's manifest, as it may be shown. Unless `real`, the sample is a synthetic one."""
    (plan.root / FOLDER).mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="tmp-", dir=plan.root / FOLDER) as name:
        scratch, deliverable = Path(name), job.after("compile")
        assert isinstance(deliverable.file, Product) and built.artifact
        # A model must not take the name of a module, since run.py's own folder comes first on its path.
        clashes = built.artifact in _OURS or built.artifact.endswith(".py")
        model = posixpath.join("model" * clashes, built.artifact)
        products = {**job.after("export").extras, model: deliverable.file}
        options = planned.choices["compile"].options.model_dump()
        spec = PackageSpec(
            built.to_json(),
            model,
            *route(planned.target.profile, deliverable.suffix, built.runtime),
            options,
            deliverable.operators.kinds,
        )
        spec = replace(spec, labels=bool(labels) or naming.FILE in products, results=dict(_results(built)))
        if planned.consumer and (fit := job.after("quantize").quantization.fitted):
            installing = companions.installation(planned.consumer, spec.manifest, model, labels, fit.classes)
            spec = replace(spec, installation=installing)
        contents = Contents(_with_sample(spec, planned, job, cache, scratch, real), scratch / "package", scratch)

        (contents.folder / model).parent.mkdir(parents=True)
        cache.copy_out((blob_of(product), contents.folder / path) for path, product in products.items())
        _write_sample(contents.spec, contents.folder / "sample")
        texts = programs.programs(contents.spec, {name: _crc32(path) for name, path in contents.files.items()})
        texts[MANIFEST] = built.changed(paired={}).encode().decode()
        texts[bill.FILE] = bill.bill_of_materials(built, contents.folder / model, commit)
        texts |= {naming.FILE: "".join(f"{label}\n" for label in labels)} if labels else {}
        texts |= firmware.sources(contents.spec, contents.folder / model)
        texts |= spec.installation.texts if spec.installation else {}
        for path, text in texts.items():
            (contents.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (contents.folder / path).write_bytes(text.encode(errors="surrogateescape"))
        yield contents


def _results(built: Manifest) -> Iterator[tuple[str, str]]:
    if built.accuracy != NOT_MEASURED:
        yield "Accuracy", wording.accuracy(built).replace(" *", ", on the model that went into the compiler")
    if built.placement.accelerator_ops:
        yield "On the NPU", wording.npu_share(built)
    if latency := wording.latency(built):
        yield "Latency", latency


def _with_sample(
    spec: PackageSpec, planned: PlannedVariant, job: Job, cache: Cache, scratch: Path, real: bool
) -> PackageSpec:
    try:
        made = example.make(job, synthetic=not real)
    except example.NoExample as reason:
        return replace(spec, no_sample=str(reason))
    except (ActionFailed, Mistake):
        wrapped = any(choice.driver.opaque for choice in planned.choices.values())
        # Validation could read the samples, so this is a real fault.
        if not wrapped or (spec.manifest["task"] and spec.manifest["measured_on"]):
            raise
        return replace(spec, no_sample="modelmake cannot read the files of a wrapped tool")

    paths = {name: scratch / name for name in ("given", "results", "picture")}
    cache.copy_out((blob_of(getattr(made, name)), path) for name, path in paths.items())
    given, results = next(stream.read(str(paths["given"]))), next(shaken := stream.read(str(paths["results"])))
    tensors = {side: spec.manifest[side] or getattr(made.built, side) for side in ("inputs", "outputs")}
    inputs = [
        input_for(tensor, source, values, spec.manifest["preprocess"], spec.runner)
        for tensor, source, values in zip(tensors["inputs"], made.inputs, given, strict=True)
    ]
    sources = {each["name"]: each for each in made.source.outputs}
    outputs = [
        output_for(tensor, sources.get(tensor["name"]), values, spec.runner)
        for tensor, values in zip(tensors["outputs"], results, strict=True)
    ]
    allowed = tolerances(results, shaken, outputs)
    sample = Sample([values for _, values in inputs], results, paths["picture"].read_bytes(), made.real, allowed)

    # Of several inputs, a mask or a state may have a picture's shape, and [preprocess] does not say which it is for.
    # Nor may run.py guess how to scale a picture for a float input.
    def takes_pictures(source: Mapping[str, Any]) -> bool:
        scalable = spec.manifest["scaling_from"] or "float" not in source["dtype"] or source["scale"]
        return bool(scalable and (source["pixels"] or len(inputs) == 1))

    taken = [
        tensor if takes_pictures(source) else {**tensor, "layout": None}
        for (tensor, _), source in zip(inputs, made.inputs, strict=True)
    ]
    sample = sample if any(each["layout"] for each in taken) else replace(sample, picture=b"")
    return replace(spec, inputs=taken, outputs=outputs, sample=sample)


def _write_sample(spec: PackageSpec, folder: Path) -> None:
    if not spec.sample:
        return
    folder.mkdir()
    for index, (values, stored) in enumerate(zip(spec.sample.inputs, spec.buffers(), strict=True)):
        # run.py would take uint8 for pixels.
        np.save(folder / f"input-{index}.npy", values.astype(np.int16) if values.dtype == np.uint8 else values)
        (folder / f"input-{index}.bin").write_bytes(stored)
    for index, values in enumerate(spec.sample.outputs):
        np.save(folder / f"expected-{index}.npy", values)
    if spec.sample.picture:
        (folder / "input.png").write_bytes(spec.sample.picture)


def _crc32(path: Path) -> int:
    """A package uses this checksum since every Python can compute it."""
    total = 0
    for chunk in read_chunks(path):
        total = zlib.crc32(chunk, total)
    return total


def write_archive(path: Path, files: Mapping[str, Path]) -> None:
    """Puts the files into a folder of the archive's own name. The same contents give the same bytes."""
    with (
        atomic.replacing(path) as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w|", format=tarfile.GNU_FORMAT, encoding="utf-8") as tar,
    ):
        for name, source in sorted(files.items()):
            header = tarfile.TarInfo(f"{path.name.removesuffix(ARCHIVE_SUFFIX)}/{name}")
            header.size, header.mtime = source.stat().st_size, ARCHIVE_TIME
            header.mode = 0o755 if name.endswith((".py", ".sh")) else 0o644
            with source.open("rb") as content:
                tar.addfile(header, content)
