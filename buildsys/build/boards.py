"""Remembers what boards made of each deliverable, so that a failure there holds until the model changes."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from buildsys.manifest import document
from buildsys.manifest.document import Manifest
from buildsys.project.layout import BOARD_FAILURES, BOARD_LOG, BOARD_MANIFEST, MANIFEST, open_ledger
from buildsys.project.plan import Plan
from buildsys.project.variants import PlannedVariant
from buildsys.verdict.boards import BoardRun
from toolchains.errors import Mistake

_KIND = "measured on a board, format 1"


def _failure_key(planned: PlannedVariant, digest: str | None) -> str:
    return f"{planned.variant.target} {digest}"


def remember(plan: Plan, planned: PlannedVariant, run: BoardRun, failed: bool) -> None:
    """A failure is also kept under the deliverable's digest, so that neither a clean nor a new name loses it."""
    ledger, key = open_ledger(plan.root), _failure_key(planned, run.digest)
    ledger.put(_KIND, {planned.name: run.to_json()})
    if failed:
        ledger.put(BOARD_FAILURES, {key: run.to_json()})
    else:
        ledger.remove(BOARD_FAILURES, [key])


def forget(root: Path, variants: Iterable[PlannedVariant]) -> None:
    """Forgets the runs of those variants, but not their failures."""
    open_ledger(root).remove(_KIND, [planned.name for planned in variants])


def recall(plan: Plan, planned: PlannedVariant, built: Manifest) -> BoardRun | None:
    if not built.passed:
        return None
    ledger = open_ledger(plan.root)
    stored = ledger.get(BOARD_FAILURES, _failure_key(planned, built.digest)) or ledger.get(_KIND, planned.name)
    return BoardRun(**stored) if stored and stored["digest"] == built.digest else None


def adopt_failure(plan: Plan, planned: PlannedVariant) -> None:
    """Takes a failure that the ledger lacks from the variant's folder, before a build replaces the files there."""
    with suppress(Mistake):
        found = document.read(plan.root / planned.folder / BOARD_MANIFEST, BOARD_MANIFEST)
        known = open_ledger(plan.root).get(BOARD_FAILURES, _failure_key(planned, found.digest))
        # Every board's run records the host's verdict, so a file without that was not left by one.
        if found.device and found.device.host.model_fields_set and found.digest and found.failures and not known:
            device = found.device.name
            fault = "\n".join(found.failures).removeprefix(f"on {device}, ")
            run = BoardRun(digest=found.digest, device=device, log=f"{fault}\n", fault=fault, placement=found.placement)
            remember(plan, planned, recall(plan, planned, found.as_built()) or run, failed=True)


def files(amended: Manifest, run: BoardRun) -> dict[str, bytes]:
    return {BOARD_LOG: run.log.encode(), BOARD_MANIFEST: amended.encode(), MANIFEST: amended.encode()}


def with_hint_to_retry(planned: PlannedVariant, amended: Manifest) -> Manifest:
    """Says how to clear a board's failure, since no tool on the host can."""
    hint = f"This holds until the model changes, or passes `{shlex.join(['doit', planned.task('device')])}`."
    return amended.changed(failures=[*amended.failures[:-1], *(f"{last}\n{hint}" for last in amended.failures[-1:])])
