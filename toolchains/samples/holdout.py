"""Which of the calibration samples are held out for validation, where a recipe names no others.

A sample's side follows from its own name or bytes, and from nothing else. So it is the same on every machine, and
stays as it is when other samples come or go. Standard library only.
"""

from __future__ import annotations

import posixpath
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_FEWEST = 20
"""With fewer samples, neither side would have enough."""
NONE_HELD = (
    "measured on the calibration samples, which flatters the result: there are too few to hold a part out.\n"
    "Set files in [validate], or give more samples: 50 are nearly always enough. A wrapped tool needs a file for each."
)
_ONE_IN = 5
_FEWEST_HELD, _FEWEST_KEPT = 4, 10
"""Four wrong answers are the fewest that show a source to be near chance."""


class Holdout(NamedTuple):
    held: bool
    """Whether this is the side that is held out, or the one that is calibrated on."""
    whole_files: bool = False
    """Another's tool reads the files as they are, so the samples in one file cannot be parted."""


class OneSide(tuple[str, ...]):
    """Files that have been parted by their names, so that their samples need not be."""


def bytes_are_held(parts: Iterable[bytes]) -> bool:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum % _ONE_IN == 0


def stem_of(path: str) -> str:
    """A file goes by this, so that a picture and its mask stay together."""
    return unicodedata.normalize("NFC", posixpath.splitext(posixpath.basename(path))[0])


def stem_is_held(stem: str) -> bool:
    return bytes_are_held([stem.encode(errors="surrogateescape")])


def frame_is_held(place: int, frames: int) -> bool:
    """Two stretches of a video, since a frame is much like its neighbours."""
    return 2 * _ONE_IN * place // frames % _ONE_IN == _ONE_IN // 2


def are_enough(held: Sequence[bool]) -> bool:
    return len(held) >= _FEWEST and sum(held) >= _FEWEST_HELD and len(held) - sum(held) >= _FEWEST_KEPT
