"""What a maker of samples is asked for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import TypeVar

from benchmarks.zoo.models import Folders, Model

T = TypeVar("T")


@dataclass(frozen=True)
class Split:
    name: str  # "train" to calibrate on, or "val" to validate on
    count: int
    into: Path
    model: Model
    folders: Folders
    random: Random

    @property
    def calibrates(self) -> bool:
        return self.name == "train"

    def half_of(self, items: Sequence[T]) -> Sequence[T]:
        """The two splits never get the same item."""
        return items[self.calibrates :: 2]

    def choose(self, items: Iterable[T]) -> list[T]:
        """A larger count gives the same items and more."""
        self.random.shuffle(shuffled := list(items))
        return shuffled[: self.count]

    def path(self, *parts: str) -> Path:
        (path := self.into.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
        return path
