"""What a model would score against the labels if its answers had nothing to do with its inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any


def level(metric: str, chance: float) -> dict[str, Any]:
    """A scorer's fact. `metric` is one of the source's."""
    return {"chance": {"metric": f"source_{metric}", "value": chance}}


def of_matching(labels: Counter[int], answers: Mapping[int, int], classes: int, one_sided: float = 0.9) -> float:
    """As in Cohen's kappa, so that always answering the commonest class is no achievement.

    Where nearly all labels are of one class, even a right answer would count as chance. Then each class has its share.
    """
    total = labels.total()
    if max(labels.values()) > one_sided * total:
        return 1 / classes
    return sum(count * answers.get(label, 0) for label, count in labels.items()) / total**2
