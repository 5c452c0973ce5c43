"""Says which of the outputs' values matter to an application, so that only those are compared."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from toolchains.metrics.assembly import Outputs, join
from toolchains.metrics.detection import Detection
from toolchains.metrics.intervals import Array
from toolchains.metrics.logits import look_like_logits
from toolchains.metrics.scorer import Clues, Scorer


class Relevance:
    """Scorers know the joined outputs. This speaks of the model's own, which have the given `shapes`."""

    def __init__(
        self,
        clues: Clues,
        scorer: Scorer | None,
        shapes: Mapping[str, tuple[int, ...]],
        assembly: Sequence[Mapping[str, Any]],
    ) -> None:
        self._scorer, self._shapes, self._assembly = scorer, shapes, assembly
        unread = {name: each for name, each in clues.outputs.items() if not scorer or name not in scorer.reads}
        guessed = [name for name, each in unread.items() if look_like_logits(each)]
        sure, likely = (scorer.logits, ()) if isinstance(scorer, Detection) else ((), scorer.logits if scorer else ())
        self.logits = self._parts(sure)
        """These outputs matter only after a sigmoid. Only a detector's layout proves that."""
        self.maybe_logits = self._parts([*likely, *guessed])
        """These look the same, but may be class scores or decibels. They must be right both before and after one."""

    def _parts(self, names: Sequence[str]) -> list[str]:
        found = set(names)
        for step in reversed(self._assembly):
            if step["output"] in found:
                found = found - {step["output"]} | set(step["inputs"])
        return [name for name in self._shapes if name in found]

    def masks(self, index: int, joined: Outputs) -> dict[str, Array]:
        """Takes the source's outputs for a sample, and marks the values that matter in those where not all do."""
        marked = self._scorer.mattering(index, joined) if self._scorer else {}
        if not marked or not self._assembly:
            return {name: each.reshape(self._shapes[name]) for name, each in marked.items()}
        # Joining each value's number shows where in the parts it came from.
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        numbers = zip(self._shapes.items(), np.split(np.arange(ends[-1]), ends[:-1]), strict=True)
        parts = {name: each.reshape(shape) for (name, shape), each in numbers}
        origins, matters = join(parts, self._assembly), np.ones(ends[-1], bool)
        for name, mask in marked.items():
            matters[origins[name].ravel()] = mask.ravel()
        return {name: matters[parts[name]] for name in self._parts(list(marked))}
