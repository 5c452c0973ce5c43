"""What `build/` says of each variant of the plan, and whether that still holds."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from buildsys.build import manifests
from buildsys.build.builder import Builder
from buildsys.build.freshness import FIRST_BUILD
from buildsys.build.stages import Task, tasks_of
from buildsys.delivery.labels import labels_of, misfit
from buildsys.manifest import document, wording
from buildsys.manifest.document import Manifest
from buildsys.manifest.outgoing import Outgoing
from buildsys.project.layout import MANIFEST
from buildsys.project.variants import PlannedVariant
from toolchains.envs.process import last_lines
from toolchains.errors import Mistake

_VERDICTS = ("failed", "unreadable", "passed", "built", "not validated", "not built")
_LOG_LINES, _LOG_BYTES = 40, 50_000


@dataclass(frozen=True)
class Variant:
    planned: PlannedVariant
    folder: Path
    verdict: str
    manifest: Manifest | None = None
    board: Manifest | None = None
    trouble: str | None = None
    """Why there is no manifest."""
    stale: Sequence[str] = ()
    log: tuple[str, str | None] | None = None
    """The path of a failed tool's log, and its last lines unless those are private."""
    classes: tuple[str, ...] = ()
    failed: Task | None = None
    """The task whose tool failed, or that met a mistake."""

    @property
    def latest(self) -> Manifest | None:
        return self.board or self.manifest

    @property
    def wrong(self) -> bool:
        return self.verdict in ("failed", "unreadable")


def gather(builder: Builder) -> list[Variant]:
    """Every variant but those of manual recipes that nobody has asked for."""
    builder.force = False  # After `doit -a`, "forced" would be the reason for everything.
    last = (task for task in tasks_of(builder.plan).values() if task.stage == "validate")
    found = (_filtered(builder, _variant(builder, task)) for task in last)
    recipes = builder.plan.recipes
    return [each for each in found if each.verdict != "not built" or not recipes[each.planned.recipe].recipe.manual]


def tally(variants: Sequence[Variant]) -> dict[str, int]:
    counts = Counter(each.verdict for each in variants)
    found = {verdict: counts[verdict] for verdict in _VERDICTS} | {"stale": sum(bool(each.stale) for each in variants)}
    return {name: count for name, count in found.items() if count}


def _variant(builder: Builder, task: Task) -> Variant:
    planned, folder = task.variants[0], builder.plan.root / task.folder
    if not os.path.lexists(folder / MANIFEST):
        verdict = "not validated" if any(folder.glob("*")) else "not built"
        return Variant(
            planned, folder, verdict, trouble=f"There is no {task.folder}/{MANIFEST}.\nFix: doit {task.name}"
        )
    try:
        manifest, board = document.read_with_board(folder / MANIFEST, f"{task.folder}/{MANIFEST}")
    except Mistake as mistake:
        why = str(mistake).partition("\n")[0]
        return Variant(planned, folder, "unreadable", trouble=f"{why}\nFix: doit {task.name}")
    verdict = wording.result(board if board and manifest.passed else manifest).lower()
    stopped = _stopped_at(task, manifest)
    log = _log(builder.plan.root, stopped) if stopped else None
    stale = _stale(builder, task, board or manifest, stopped)
    classes, failed = _classes(builder, task, manifest), stopped if manifest.failures else None
    return Variant(planned, folder, verdict, manifest, board, None, stale, log, classes, failed)


def _filtered(builder: Builder, variant: Variant) -> Variant:
    """The folder may have been written before `private_samples` was set."""
    outgoing, recipe, log = builder.folders.outgoing, variant.planned.recipe, variant.log
    # A tool may print a sample's contents, or its name in any form.
    ending = None if builder.plan.settings.private_samples or not log else outgoing.value(recipe, log[1], public=False)
    return replace(
        variant,
        manifest=variant.manifest and outgoing.manifest(variant.manifest, public=False),
        board=variant.board and outgoing.manifest(variant.board, public=False),
        stale=[outgoing.reason(recipe, reason, public=False) for reason in variant.stale],
        log=log and (log[0], ending),
    )


def _classes(builder: Builder, task: Task, manifest: Manifest) -> tuple[str, ...]:
    """The names of the classes, if the export is up to date and anything names them."""
    planned, exports = task.variants[0], builder.stages.finished.get(task.chain[0])
    try:
        names = labels_of(builder.plan, planned, manifest, exports[planned].model) if exports else []
    except (Mistake, OSError):
        return ()
    return () if misfit(names, manifest) else tuple(names)


def _stopped_at(task: Task, manifest: Manifest) -> Task | None:
    """The task whose tool failed, if one did."""
    if manifest.passed or manifest.placement.errors or manifest.placement.loads is False:
        return None
    if built_from := manifest.built_from:
        finished = [name for name, stage in built_from.stages.items() if stage.finished]
        return next((each for each in task.chain if each.stage not in finished), None)
    return None


def _stale(builder: Builder, task: Task, manifest: Manifest, stopped: Task | None) -> list[str]:
    """A failed task is always due to run again. Only what has changed since it failed is news."""
    manifest = builder.folders.outgoing.manifest(manifest, public=False)
    known = [failure.partition("\n")[0] for failure in manifest.failures]
    for each in task.chain:
        if each is stopped:
            return _changed_settings(builder.folders.outgoing, task.variants[0], manifest)
        if reasons := builder.stale(each):
            news = [_plainly(reason) for reason in reasons if reason not in known]
            return news or ["the limits changed"] * (reasons != known)
    return []


def _plainly(reason: str) -> str:
    return "this copy of the project has no record of building it" if reason == FIRST_BUILD else reason


def _changed_settings(outgoing: Outgoing, planned: PlannedVariant, manifest: Manifest) -> list[str]:
    """A failure leaves no record to replay, so this goes by the manifest."""
    then = manifest.built_from.stages if manifest.built_from else {}
    shown = partial(outgoing.value, planned.recipe, public=False)
    return [
        f"the settings of the {stage} stage changed"
        for stage, now in manifests.settings(planned).items()
        if stage not in then or (then[stage].driver, then[stage].options) != (shown(now.driver), shown(now.options))
    ]


def _log(root: Path, stopped: Task) -> tuple[str, str] | None:
    """Gives the failed tool's log, which is the only one that a failed stage leaves in the folder."""
    for path in sorted((root / stopped.folder).glob(f"{stopped.stage}*.log")):
        try:
            with path.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
                text = file.read().decode(errors="replace")
        except OSError:
            continue
        # The first line is our request to the worker, or else is cut.
        ending = re.sub(r"(?m)^\| ", "", last_lines(text.partition("\n")[2], _LOG_LINES))
        return (f"{stopped.folder}/{path.name}", ending) if ending.strip() else None
    return None
