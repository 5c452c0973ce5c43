"""How good a trial is, and what it costs on the board."""

import math

from buildsys.tuning.trials import Trial
from buildsys.verdict.limits import judged_in

_WORTH_A_CHANGE_DB = 1.0
_SAME_COST = 1.25


def measured(trial: Trial, metric: str | None) -> float | None:
    return trial.manifest.value(metric) if trial.manifest and metric else None


def missed(trial: Trial) -> list[str]:
    """The limits and checks that it misses. A build forgives a missed default that may be chance, but a search does
    not."""
    if not trial.manifest or trial.stage != "validate":
        return ["does not load" if trial.manifest else f"{trial.stage} fails"]
    names = [*trial.manifest.failed_checks, *(each.limit.name for each in judged_in(trial.manifest) if each.missed)]
    return list(dict.fromkeys(names)) or ["a limit"] * (not trial.manifest.passed)


def good(trial: Trial) -> bool:
    return not missed(trial)


def _sqnr(trial: Trial) -> float:
    return next(
        (each for name in ("score_sqnr_db", "sqnr_db") if (each := measured(trial, name)) is not None), -math.inf
    )


def accuracy(trial: Trial) -> tuple[float, ...]:
    """More is better. On few samples a rate moves by chance, and SQNR hardly does, so that ranks what passes."""
    if trial.stage != "validate" or not trial.manifest:
        return (-math.inf,)
    broken = len(trial.manifest.failed_checks)
    return -broken, good(trial), _sqnr(trial)


def improves(new: Trial, old: Trial) -> bool:
    """Whether the new trial is better by enough to be worth a line in the recipe."""
    after, before = accuracy(new), accuracy(old)
    return after[:2] > before[:2] or (after[:2] == before[:2] and after[-1] > before[-1] + _WORTH_A_CHANGE_DB)


def cost(trial: Trial) -> tuple[float, ...]:
    """Less is better. A latency leaves out the CPU's share, so that comes first."""
    share, parts, latency, size = (
        measured(trial, name) or 0 for name in ("mac_share", "partitions", "latency_ms", "size")
    )
    return -round(share, 2), parts, latency, size, len(trial.changes)


def as_cheap(trial: Trial, other: Trial) -> bool:
    (share, *amounts, _), (other_share, *others, _) = cost(trial), cost(other)
    return share <= other_share and all(a <= _SAME_COST * b for a, b in zip(amounts, others, strict=True))
