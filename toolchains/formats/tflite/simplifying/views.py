"""A tensor as it would be after any number of transposes and reshapes, none of which has been carried out."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from toolchains.formats.tflite.graph import Tensor
from toolchains.formats.tflite.rewrites.axes import Layout
from toolchains.formats.tflite.rewrites.parts import Nodes, integers


@dataclass(frozen=True)
class View:
    held: Tensor
    factors: tuple[int, ...]
    """A shape that `held` could be given without moving a value. No size in it is 1."""
    axes: tuple[tuple[int, ...], ...]
    """For each of the view's axes, the indices of the factors that make it up."""

    @classmethod
    def of(cls, held: Tensor, shape: Sequence[int], layout: Layout | None = None) -> "View":
        """Views a tensor that holds the axes of `shape` in that layout, or else in their own order."""
        order = range(len(shape)) if layout is None else [axis for group in layout for axis in group]
        longer = [axis for axis in order if shape[axis] != 1]
        axes = tuple((longer.index(axis),) if axis in longer else () for axis in range(len(shape)))
        return cls(held, tuple(shape[axis] for axis in longer), axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(self.factors[each] for each in axis) for axis in self.axes)

    @property
    def order(self) -> list[int]:
        return [factor for axis in self.axes for factor in axis]

    @property
    def in_order(self) -> bool:
        return self.order == sorted(self.order)

    def transposed(self, order: Sequence[int]) -> "View":
        return View(self.held, self.factors, tuple(self.axes[axis] for axis in order))

    def in_layout(self, layout: Layout) -> "View":
        axes = (tuple(factor for axis in group for factor in self.axes[axis]) for group in layout)
        return View(self.held, self.factors, tuple(axes))

    def _runs(self) -> list[tuple[int, int]]:
        """Joins the factors that follow each other both here and in memory. Gives each run's first, and its size."""
        runs = ([each for _, each in run] for _, run in groupby(enumerate(self.order), lambda at: at[1] - at[0]))
        return [(run[0], math.prod(self.factors[each] for each in run)) for run in runs]

    def reshaped(self, shape: Sequence[int]) -> "View | None":
        """Gives None if the values have to move first, since an axis would end in the middle of a factor."""
        runs, sizes, axes = self._runs()[::-1], dict[tuple[int, int], int](), []
        for wanted in shape:
            axes.append(own := list[tuple[int, int]]())
            while wanted > 1:
                first, size = runs.pop()
                if max(size, wanted) % (taken := min(size, wanted)):
                    return None
                own.append((first, len(sizes)))
                sizes[own[-1]], wanted = taken, wanted // taken
                runs += [(first, size // taken)] * (size > taken)
        in_memory = sorted(sizes)
        return View(
            self.held,
            tuple(map(sizes.__getitem__, in_memory)),
            tuple(tuple(map(in_memory.index, each)) for each in axes),
        )

    def layout(self, needed: Collection[int] = ()) -> list[tuple[int, ...]]:
        """Gives the layout that moves least, with a place for each axis that is `needed` even though it has size 1."""
        longer = sorted((axis for axis, factors in enumerate(self.axes) if factors), key=self.axes.__getitem__)
        units = [axis for axis, factors in enumerate(self.axes) if not factors]
        if [self.shape[axis] for axis in longer] == [size for size in self.held.shape if size != 1]:
            ranked, spare = iter(longer), iter(units)
            found = [next(ranked) if size != 1 else next(spare, None) for size in self.held.shape]
            if set(needed) <= set(found):
                return [() if axis is None else (axis,) for axis in found]
        for axis in units:
            longer.insert(longer.index(axis - 1) + 1 if axis else 0, axis)
        return [(axis,) for axis in longer]

    def places_in_last_axis(self) -> NDArray[np.intp] | None:
        """If only the last axis is out of order, gives the place in memory of each of its indices."""
        last, others = self.axes[-1], len(self.factors) - len(self.axes[-1])
        if self.in_order or self.order[:others] != list(range(others)):
            return None
        places = np.arange(self.shape[-1]).reshape(self.factors[others:])
        return places.transpose([each - others for each in last]).ravel()

    def carry_out(self, nodes: Nodes) -> Tensor:
        """Adds the nodes that give the viewed tensor."""
        held, shape = self.held, self.shape
        if self.in_order:
            return nodes.reshape(held, shape)
        if len(shape) == 4 and shape[1] * shape[2] > 1 and (places := self.places_in_last_axis()) is not None:
            return nodes.gather(nodes.reshape(held, shape), integers("channels", places), 3)
        order = [group[0] for group in self.layout() if group]
        as_held = self.transposed(order)
        if len(shape) == len(order) <= 4 and as_held.in_order and as_held.shape == held.shape:
            return nodes.transpose(held, np.argsort(order).tolist())
        runs = [(-1, 1)] * (len(self._runs()) < 4) + self._runs()  # NPUs want a batch of 1 in front.
        joined = nodes.reshape(held, [size for _, size in sorted(runs)])
        return nodes.reshape(nodes.transpose(joined, list(map(sorted(runs).index, runs))), shape)
