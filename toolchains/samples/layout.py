"""Where an input keeps its height, width and channels."""

from collections.abc import Sequence

_CHANNELS = (1, 3)


def image_layout(shape: Sequence[int], stated: str | None, usual: str) -> str | None:
    """For an input that can take one image, "nchw", "nhwc" or "hw"; else None.

    `usual` is the model format's habit. It decides only when the shape suits both orders.
    """
    if len(shape) == 4 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) != 3:
        return "hw" if len(shape) == 2 and min(shape) > 1 else None
    suits = [name for name, axis in (("nchw", 0), ("nhwc", 2)) if shape[axis] in _CHANNELS]
    if stated:
        return stated if stated in suits else None
    return usual if usual in suits else next(iter(suits), None)


def image_size(shape: Sequence[int], layout: str) -> tuple[int, int, int]:
    """Height, width, channels."""
    if layout == "hw":
        return shape[0], shape[1], 1
    first, second, third = shape[-3:]
    return (second, third, first) if layout == "nchw" else (first, second, third)
