"""Removes files from `build/` that would pass for results of today's recipes and settings, but are not."""

import posixpath
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from buildsys.build.ownership import OwnFiles
from buildsys.project.layout import ARCHIVE_SUFFIX, BUILD, PACKAGES, PAGE, REPORTS, open_ledger
from buildsys.project.plan import Plan

_PRIVATE = "written with private_samples"
_SYNTHETIC = "holds no real sample"
_GONE = "no recipe has that variant now"


def note_written(plan: Plan, own: OwnFiles, path: str) -> None:
    """Call this after writing the report or an archive."""
    folder, name = posixpath.split(path)
    settings = plan.settings
    for kind in (*[_PRIVATE] * settings.private_samples, *[_SYNTHETIC] * (not settings.package_real_sample)):
        open_ledger(plan.root).put(kind, {path: own.within(folder)[name]})


def remove_leftovers(plan: Plan, own: OwnFiles, recipes: Collection[str]) -> Iterator[tuple[str, str]]:
    """Gives each path that it has removed, and why. `recipes` names them all, also those that the plan leaves out."""
    variants = plan.variants
    folders = {*(f"{BUILD}/{name}" for name in plan.recipes), *(planned.folder for planned in variants)}
    archives = {planned.archive for planned in variants}
    # One recipe may start from what another has built.
    sources = {posixpath.relpath(plan.root / planned.variant.source, plan.root) for planned in variants}

    stale_archives = set()
    for top in (*own.of_no_recipe(recipes), *(f"{BUILD}/{name}" for name in plan.recipes)):
        for folder in (each for each in own.folders(top) if each not in folders):
            ours = own.within(folder)
            if doomed := [name for name in ours if f"{folder}/{name}" not in sources]:
                own.remove(folder, doomed)
                if own.has(f"{BUILD}/{PAGE}"):  # The report still shows them.
                    own.remove(BUILD, [PAGE])
                yield folder, _GONE if top in folders else "there is no such recipe now"
            own.remove_if_empty(folder)
            stale_archives.add("-".join(folder.split("/")[1:]) + ARCHIVE_SUFFIX)
        if top not in folders:
            own.remove_if_empty(top)

    whole = plan.recipes.keys() >= {name for name in recipes if not name.startswith("_")}
    shareable = {f"{PACKAGES}/{name}": digest for name, digest in own.within(PACKAGES).items()}
    for path in [each for each in shareable if each.endswith(ARCHIVE_SUFFIX) and each not in archives]:
        if whole or posixpath.basename(path) in stale_archives:
            own.remove_file(path)
            del shareable[path]
            yield path, _GONE

    if plan.settings.private_samples:
        shareable |= {f"{BUILD}/{name}": digest for name, digest in own.within(BUILD).items() if name == PAGE}
        private = open_ledger(plan.root).items(_PRIVATE)
        for path in (path for path, digest in shareable.items() if digest and private.get(path) != digest):
            own.remove_file(path)
            yield path, "it was written before private_samples was set"
    elif not plan.settings.package_real_sample:
        ledger = open_ledger(plan.root)
        synthetic = ledger.items(_SYNTHETIC)
        for path in (path for path, digest in shareable.items() if digest and synthetic.get(path) != digest):
            if _holds_real_sample(plan.root / path):
                own.remove_file(path)
                yield path, "it holds one of your samples, and package_real_sample is not set"
            else:
                ledger.put(_SYNTHETIC, {path: shareable[path]})


def _holds_real_sample(archive: Path) -> bool:
    import tarfile  # A run with nothing to do should not wait for this.

    with suppress(OSError, EOFError, tarfile.TarError), tarfile.open(archive, "r|gz") as members:
        for member in members:
            if posixpath.basename(member.name) == "README.md" and (file := members.extractfile(member)):
                return b"It is one of the build's own samples." in file.read()
    return False


def remove_reports_if_alone(own: OwnFiles) -> None:
    """Removes the reports after `doit clean`, if nothing is left for them to speak of."""
    own.remove_if_empty(PACKAGES)
    if not own.within(PACKAGES) and not any(own.of_no_recipe(())) and own.within(BUILD):
        own.remove(BUILD, REPORTS)
        own.remove_if_empty(BUILD)
