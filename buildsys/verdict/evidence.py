"""Says what the samples prove about a default limit, and how many it would take to prove more."""

import math
from typing import Literal

from buildsys.manifest.document import Interval

Outcome = Literal["met", "missed", "open"]

_ONE_SIDED = 1.2816 / 1.96
"""This shrinks one side of a 95% interval to a bound that holds nine times in ten."""
_VAGUE = 0.5
"""The interval of a share that is this wide is too lopsided to be shrunk."""
_FEWEST = 30
"""On fewer samples, a bootstrap of a difference between two models is too sure of itself."""
_CLOSEST = 0.25
"""A value on the limit would need endless samples, so it counts as this share of the allowed loss away from it."""


def _reach(limit: str, bound: float, value: float, interval: Interval | None) -> float:
    """Gives how far from the value the truth may lie, on the side that faces the limit."""
    if not interval or interval.low is None or interval.high is None:
        return math.inf
    upwards = value < bound or (value == bound and limit.startswith("max_"))
    vague = interval.high - interval.low > _VAGUE and not limit.endswith("_db")
    return (1 if vague else _ONE_SIDED) * (interval.high - value if upwards else value - interval.low)


def outcome(limit: str, bound: float, value: float, interval: Interval | None) -> Outcome:
    if _reach(limit, bound, value, interval) > abs(value - bound):
        return "open"
    if value < bound if limit.startswith("min_") else value > bound:
        return "missed"
    return "open" if limit.endswith("_drop") and interval and interval.samples < _FEWEST else "met"


def samples_needed(limit: str, bound: float, value: float, interval: Interval | None, samples: int) -> int:
    """Estimates how many samples would settle an open limit, if they gave the same value as these `samples`."""
    best = 0 if limit.startswith("max_") else 1
    distance = max(abs(value - bound), _CLOSEST * (1 if limit.endswith("_db") else abs(best - bound)))
    if math.isinf(too_far := _reach(limit, bound, value, interval) / distance):
        return max(_FEWEST, 2 * samples)
    # While no sample differs, a rate's interval narrows with their number plus four. Later it narrows with the root.
    needed = max(_FEWEST, 1.25 * samples, (samples + 4) * too_far if value == best else samples * too_far**2)
    unit = 10 ** max(1, int(math.log10(needed)) - 1)
    return int(math.ceil(needed / unit) * unit)
