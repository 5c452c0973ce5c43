"""`modelmake tune` searches for the settings of each target in turn, and prints the trials and the choice."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

from buildsys.build.trial_actions import Budget, OutOfTime
from buildsys.console.terminal import Terminal
from buildsys.events import Status
from buildsys.execute.executor import Executor
from buildsys.execute.keys import Keys
from buildsys.execute.locking import lock_what_is_new
from buildsys.manifest import wording
from buildsys.project import plan
from buildsys.project.plan import Plan, PlannedRecipe
from buildsys.project.preflight import check_files
from buildsys.project.problems import Problems, suggest
from buildsys.project.variants import PlannedVariant
from buildsys.text import counted, indented, show_size, table
from buildsys.tuning import writing
from buildsys.tuning.search import Search, accuracy, measured, missed
from buildsys.tuning.trials import CONFIRMING, Trial, Trials, words
from toolchains.errors import Mistake
from toolchains.metrics.table import is_accuracy

_FOR_CONFIRMING = 0.15
"""This share of the time is kept for confirming the best trial."""


def run(
    recipe: str, target: str | None, precision: str | None, minutes: float, write: bool, retry: bool
) -> tuple[str, int]:
    project, started = plan.open_here(), time.monotonic()
    if not minutes > 0:
        raise Mistake("--minutes must be more than 0")
    tuned, variants = _chosen(project, recipe, target, precision)
    edits, lacking = dict[tuple[str, ...], object](), 0
    with (
        closing(Terminal(sys.stderr, sys.stderr)) as terminal,
        closing(Budget(Executor(Keys(project), terminal), retry)) as budget,
    ):
        for index, planned in enumerate(variants):
            share = (started + 60 * minutes - time.monotonic()) / (len(variants) - index)
            trials = Trials(budget, tuned, planned, partial(terminal.working, planned.name))
            chosen, lines = _tune(budget, trials, share)
            terminal.idle(planned.name)
            terminal.say("\n".join(["", planned.name, *lines, ""]), sys.stdout)
            edits |= writing.edits(tuned, planned, chosen.changes) if chosen else {}
            lacking += not chosen
        lock_what_is_new(project, terminal.say, terminal.warn)
    last = [f"{counted(budget.tools_run, 'tool')} ran, in {time.monotonic() - started:.1f} s"]
    if edits:
        print(f"For {tuned.file}:\n\n{writing.lines(edits)}\n", flush=True)
        if write:
            writing.write(project.root / tuned.file, edits)
        last.append(f"wrote {tuned.file}; build it with doit" if write else "--write puts these lines in the recipe")
    return "\n".join(last), Status.MISSED_LIMIT if lacking else Status.PASSED


def _chosen(
    project: Plan, name: str, target: str | None, precision: str | None
) -> tuple[PlannedRecipe, list[PlannedVariant]]:
    """Picks one variant for each target, since a recipe cannot set options for one precision alone."""
    by_file = {each.file: each for each in project.recipes.values()}
    if not (recipe := project.recipes.get(name) or by_file.get(name.removeprefix("./"))):
        raise Mistake(f'unknown recipe "{name}". {suggest(name, project.recipes)}')
    variants = list(recipe.variants)
    for key, wanted in (("target", target), ("precision", precision and precision.lower())):
        known = dict.fromkeys(getattr(each.variant, key) for each in variants)
        if wanted and wanted not in known:
            raise Mistake(f'{recipe.name} has no {key} "{wanted}". {suggest(wanted, known)}')
        variants = [each for each in variants if wanted in (None, getattr(each.variant, key))]
    problems = Problems()
    check_files(project, recipe, problems)
    problems.raise_any()
    if any(not each.variant.measuring for each in variants):
        raise Mistake(f"{recipe.name} has no samples to measure on.\nFix: set files in [validate]")
    firsts: dict[str, PlannedVariant] = {}
    for each in variants:
        firsts.setdefault(each.variant.target, each)
    return recipe, list(firsts.values())


def _tune(budget: Budget, trials: Trials, seconds: float) -> tuple[Trial | None, list[str]]:
    end, search, chosen = time.monotonic() + seconds, None, None
    budget.deadline = end - _FOR_CONFIRMING * seconds
    try:
        chosen = (search := Search(trials)).run()
    except OutOfTime:
        budget.deadline, trials.cut_short = end, True
        with suppress(OutOfTime):
            chosen = search.choose() if search else None
    lines = list(trade_offs(trials, chosen)) if trials.done else []
    if trials.cut_short:
        lines.append("Time ran out before every trial was made. Run it again to go on from here, or raise --minutes.")
    elif not chosen:
        lines.append(why_none(trials))
    elif not chosen.changes:
        lines.append("The recipe passes as it is, and nothing that is free on the board does clearly better.")
    return chosen, lines


_HEADINGS = ("", "trial", "result", "accuracy", "size", "on NPU", "latency")


def _limited(trial: Trial) -> Iterator[str]:
    """The measures of accuracy that the recipe limits, and that a build's table leaves out."""
    for metric in (name[4:] for name in trial.planned.limits.stated):
        shown = metric in (trial.manifest and trial.manifest.headline, "sqnr_db")
        if is_accuracy(metric) and not shown and (value := measured(trial, metric)) is not None:
            yield f"{metric} {value:.4g}"


def _row(mark: str, name: str, trial: Trial) -> tuple[str, ...]:
    result = f"misses {', '.join(missed(trial))}" if trial.stage == "validate" and trial.manifest else missed(trial)[0]
    if not trial.manifest:
        return mark, name, result, "-", "-", "-", "-"
    latency = measured(trial, "latency_ms")
    return (
        *(mark, name, result if missed(trial) else "passes"),
        ", ".join([wording.accuracy(trial.manifest).removesuffix(" *"), *_limited(trial)]),
        show_size(trial.manifest.size or 0),
        wording.npu_share(trial.manifest),
        "-" if latency is None else f"{latency:.3g} ms",
    )


def trade_offs(trials: Trials, chosen: Trial | None) -> Iterator[str]:
    rows = []
    for (key, half), trial in trials.done.items():
        # An edit that the graph has no place for is not worth a row.
        if half != CONFIRMING and trial.stage != "export":
            rows.append(_row("->" * (trial is chosen), words(trial.changes), trial))
            if again := trials.done.get((key, CONFIRMING)):
                rows.append(_row("", "  on the other half", again))
    yield table([_HEADINGS, *rows])
    yield from _reasons(trials)
    count = next(filter(None, (measured(trial, "samples") for trial in trials.done.values())), 0)
    if count == 1:
        yield "With one sample to pick on, this proves little. Give more as files in [validate]."
    elif count:
        yield f"Each trial is measured on half of the samples: {count}."


def _reasons(trials: Trials) -> Iterator[str]:
    """Says why each trial that gave no usable model failed. Trials that share a reason share its line."""
    failed: dict[str, list[str]] = {}
    for (_, half), trial in trials.done.items():
        why = trial.error or (trial.stage != "validate" and trial.manifest and trial.manifest.failures[0])
        if why and half != CONFIRMING and trial.stage != "export":
            failed.setdefault(str(why).partition("\n")[0], []).append(words(trial.changes))
    for why, names in failed.items():
        others = f", and {counted(len(names) - 1, 'other trial')}" * (len(names) > 1)
        yield indented(f"Failed with {names[0]}{others}:\n{why}")


def why_none(trials: Trials) -> str:
    nearest = max(trials.done.values(), key=lambda trial: (bool(missed(trial)), accuracy(trial)))
    cause = next(iter(nearest.manifest.failures), "it misses a default") if nearest.manifest else nearest.error
    return indented(f"No trial passes. The nearest was {words(nearest.changes)}:\n{cause}")
