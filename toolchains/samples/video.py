"""Reads evenly spaced frames of a video."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from PIL import Image

from toolchains.errors import Mistake, brief
from toolchains.samples.select import spread


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import av  # only the environment for videos has it

    try:
        # A file may be a playlist in disguise, which must not lead to other files or hosts.
        with open(path, "rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
            if not container.streams.video:
                raise ValueError("it has no picture")
            yield container
    except (av.FFmpegError, OSError, ValueError) as error:
        raise Mistake(f"{path} is not a readable video: {brief(error)}.\nFix: replace or remove it") from None


def _picture(frame: Any) -> Image.Image:
    """Turns the frame upright, as a player shows it."""
    if frame.format.name.startswith("gray") and frame.format.components[0].bits > 8:
        raise ValueError("its frames are measurements of over 8 bits, which only PNG and TIFF files keep here")
    picture: Image.Image = frame.to_image()
    return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture


def _total(path: str) -> int:
    """Counts the frames, since the figure in a video's header is often missing or wrong."""
    with _opened(path) as container:
        return sum(bool(packet.size) and not packet.is_discard for packet in container.demux(video=0))


def count(path: str, most: int) -> int:
    return min(_total(path), most)


def frames(path: str, most: int) -> Iterator[Callable[[], Image.Image]]:
    """Yields a function for each frame, so that only the frames that are used are converted."""
    wanted = set(spread(_total(path), most))
    with _opened(path) as container:
        decoded = enumerate(container.decode(video=0))
        yield from (partial(_picture, frame) for index, frame in decoded if index in wanted)
