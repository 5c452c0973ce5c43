"""Proposes shapes for a model's open inputs, from the arrays or the pictures among its samples."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from toolchains.shapes import Declared

Shape = Sequence[int | None] | None
Size = Sequence[int]
"""A height and a width."""

_LONGEST, _USUAL = 640, 224
_LINE_ASPECT, _LINE_HEIGHT = 2.5, 100
"""A picture that is so much wider than high, and no higher than this, is taken for a line of text."""
_LINE_HEIGHTS = (48, 32, 64)
"""Models for those have such heights. One for 32 seldom runs at 48, while one for 48 may run at 32, and do worse."""


def with_batch(shape: Shape) -> list[int] | None:
    """Gives the shape with a batch of 1, if nothing else is open."""
    return None if shape is None or None in shape[1:] else [size or 1 for size in shape]


def from_arrays(declared: Declared, stored: Mapping[str, Sequence[Sequence[int]]]) -> dict[str, list[int]]:
    """Gives the shapes of the inputs whose arrays fit them, in the same way in every file."""
    spare = [name for name in stored if name not in declared]
    unnamed = stored[spare[0]] if len(spare) == len(declared.keys() - stored.keys()) == 1 else ()
    found = {}
    for name, shape in declared.items():
        fits = [_fitted(shape, each) for each in stored.get(name, unnamed)]
        if fits and fits[0] and fits.count(fits[0]) == len(fits):
            found[name] = fits[0]
    return found


def _fitted(shape: Shape, array: Sequence[int]) -> list[int] | None:
    """An array is a stack of samples or a single one. It may lack the batch, and the axes of size 1."""
    if shape is None:
        return [1, *array[1:]]
    whole = list(range(len(shape)))
    unbatched = whole[1:] if shape and shape[0] in (None, 1) else whole
    for one in (array[1:], array):
        squeezed = [axis for axis in unbatched if shape[axis] != 1], [size for size in one if size != 1]
        for axes, sizes in ((whole, one), (unbatched, one), squeezed):
            if len(axes) == len(sizes) and all(sizes):
                given = dict(zip(axes, sizes, strict=True))
                if all(shape[axis] in (None, size) for axis, size in given.items()):
                    return [given.get(axis, 1) for axis in whole]
    return None


def for_picture(shape: Shape, size: Size, usual_layout: str) -> list[int] | None:
    """Gives the shape in which the input takes a picture of that size. A side that is fixed scales the other."""
    shape = [None] * 4 if shape is None else shape
    if len(shape) == 4:
        orders = [(2, 3, 1), (1, 2, 3)][:: 1 if usual_layout == "nchw" else -1]
    else:
        orders = [(0, 1, 2), (1, 2, 0)] if len(shape) == 3 else []
    fitting = [each for each in orders if shape[each[2]] in (1, 3)]
    fitting += [each for each in orders if shape[each[2]] is None and (len(shape) == 4 or not each[2])]
    if not fitting:
        return None
    high, wide, channels = fitting[0]
    factor = next((own / side for own, side in zip((shape[high], shape[wide]), size, strict=True) if own), 1)
    sides = size if factor == 1 else [_rounded(side * factor, 32) for side in size]
    given = {high: sides[0], wide: sides[1], channels: 3 if len(shape) == 4 else 1}
    return [own or given.get(axis, 1) for axis, own in enumerate(shape)]


def _rounded(side: float, step: int) -> int:
    return step * max(1, round(side / step))


def picture_sizes(sizes: Sequence[Size]) -> Iterator[Size]:
    """Yields sizes to try, those nearest to the pictures' own first. Many networks need multiples of 32 or 64."""
    height, width = (statistics.median_low(sides) for sides in zip(*sizes, strict=True))
    if len(set(map(tuple, sizes))) == 1 and max(height, width) <= _LONGEST:
        yield height, width
    if width >= _LINE_ASPECT * height and height <= _LINE_HEIGHT:
        yield from ((each, _rounded(min(width * each / height, 2 * _LONGEST), 32)) for each in _LINE_HEIGHTS)
    factor = min(1, _LONGEST / max(height, width))
    for step in (32, 64, 128):
        yield _rounded(height * factor, step), _rounded(width * factor, step)
    yield from ((side, side) for side in (_rounded(max(height, width) * factor, 32), _USUAL))
