"""`modelmake tune`"""

import sys
import time
from contextlib import closing, suppress
from functools import partial

from buildsys.console.terminal import Terminal
from buildsys.events import Status
from buildsys.execute.locking import lock_what_is_new
from buildsys.project import plan
from buildsys.project.plan import Plan, PlannedRecipe
from buildsys.project.preflight import check_files
from buildsys.project.problems import Problems, suggest
from buildsys.project.variants import PlannedVariant
from buildsys.text import counted
from buildsys.tuning import results_table, writing
from buildsys.tuning.search import Search
from buildsys.tuning.trials import Bench, OutOfTime, Trial, Trials
from toolchains.errors import Mistake

_FOR_CONFIRMING = 0.15
"""Of the time."""


def run(
    recipe: str, target: str | None, precision: str | None, minutes: float, write: bool, retry: bool
) -> tuple[str, int]:
    project, started = plan.open_here(), time.monotonic()
    if not minutes > 0:
        raise Mistake("--minutes must be more than 0")
    tuned, variants = _chosen(project, recipe, target, precision)
    edits, lacking = dict[tuple[str, ...], object](), 0
    with closing(Terminal(sys.stderr, sys.stderr)) as terminal, closing(Bench(project, terminal, retry)) as bench:
        for index, planned in enumerate(variants):
            share = (started + 60 * minutes - time.monotonic()) / (len(variants) - index)
            trials = Trials(bench, tuned, planned, partial(terminal.working, planned.name))
            chosen, lines = _tune(bench, trials, share)
            terminal.idle(planned.name)
            terminal.say("\n".join(["", planned.name, *lines, ""]), sys.stdout)
            edits |= writing.edits(tuned, planned, chosen.changes) if chosen else {}
            lacking += not chosen
        lock_what_is_new(project, terminal.say, terminal.warn)
    last = [f"{counted(bench.tools_run, 'tool')} ran, in {time.monotonic() - started:.1f} s"]
    if edits:
        print(f"For {tuned.file}:\n\n{writing.lines(edits)}\n", flush=True)
        if write:
            writing.write(project.root / tuned.file, edits)
        last.append(f"wrote {tuned.file}; build it with doit" if write else "--write puts these lines in the recipe")
    return "\n".join(last), Status.MISSED_LIMIT if lacking else Status.PASSED


def _chosen(
    project: Plan, name: str, target: str | None, precision: str | None
) -> tuple[PlannedRecipe, list[PlannedVariant]]:
    """A variant for each target, since a recipe cannot set options for one precision alone."""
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


def _tune(bench: Bench, trials: Trials, seconds: float) -> tuple[Trial | None, list[str]]:
    end, search, chosen = time.monotonic() + seconds, None, None
    bench.deadline = end - _FOR_CONFIRMING * seconds
    try:
        chosen = (search := Search(trials)).run()
    except OutOfTime:
        bench.deadline, trials.cut_short = end, True
        with suppress(OutOfTime):
            chosen = search.choose() if search else None
    lines = list(results_table.trade_offs(trials, chosen)) if trials.done else []
    if trials.cut_short:
        lines.append("Time ran out before every trial was made. Run it again to go on from here, or raise --minutes.")
    elif not chosen:
        lines.append(results_table.why_none(trials))
    elif not chosen.changes:
        lines.append("The recipe passes as it is, and nothing that is free on the board does clearly better.")
    return chosen, lines
