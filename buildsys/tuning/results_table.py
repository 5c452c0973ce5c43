"""What a search found, for people."""

from collections.abc import Iterator

from buildsys.console import summary
from buildsys.manifest import wording
from buildsys.text import indented, show_size, table
from buildsys.tuning.ranking import accuracy as standing
from buildsys.tuning.ranking import measured, missed
from buildsys.tuning.trials import CONFIRMING, Trial, Trials, words
from buildsys.verdict.findings import of_accuracy

_HEADINGS = ("", "trial", "result", "accuracy", "size", "on NPU", "latency")


def _limited(trial: Trial) -> Iterator[str]:
    """The measures of accuracy that the recipe limits, and that a build's table leaves out."""
    for metric in (name[4:] for name in trial.planned.limits.stated):
        shown = metric in (trial.manifest["headline"], "sqnr_db")
        if of_accuracy(metric) and not shown and (value := measured(trial, metric)) is not None:
            yield f"{metric} {value:.4g}"


def _row(mark: str, name: str, trial: Trial) -> tuple[str, ...]:
    result = f"misses {', '.join(missed(trial))}" if trial.stage == "validate" and trial.manifest else missed(trial)[0]
    if not trial.manifest:
        return mark, name, result, "-", "-", "-", "-"
    latency = measured(trial, "latency_ms")
    return (
        *(mark, name, result if missed(trial) else "passes"),
        ", ".join([wording.cell(trial.manifest).removesuffix(" *"), *_limited(trial)]),
        show_size(trial.manifest["size"]),
        summary.share(trial.manifest),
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
    count = next(filter(None, (measured(trial, "samples") for trial in trials.done.values())), 0)
    if count == 1:
        yield "With one sample to pick on, this proves little. Give more as files in [validate]."
    elif count:
        yield f"Each trial is measured on half of the samples: {count}."


def why_none(trials: Trials) -> str:
    nearest = max(trials.done.values(), key=lambda trial: (bool(missed(trial)), standing(trial)))
    cause = str(nearest.error) if nearest.error else next(iter(nearest.manifest["failures"]), "it misses a default")
    return indented(f"No trial passes. The nearest was {words(nearest.changes)}:\n{cause}")
