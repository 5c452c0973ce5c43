"""Decides which calibration samples are held out for validation, where a recipe names no others.

That depends only on a sample's own name or bytes. So it is the same on every machine, and does not change when other
samples come or go. This module uses only the standard library.
"""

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
"""At least four are held out, since fewer wrong answers cannot show that a source is near chance."""


class Holdout(NamedTuple):
    held: bool
    """This is true for the samples that are held out, and false for those that are calibrated on."""
    whole_files: bool = False
    """A wrapped tool reads the files as they are, so the samples within one file cannot be split."""


class OneSide(tuple[str, ...]):
    """These files have already been split by name, so the samples within them need not be split again."""


def bytes_are_held(parts: Iterable[bytes]) -> bool:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum % _ONE_IN == 0


def stem_of(path: str) -> str:
    """Gives the name without its folder or suffix, so that a picture and its mask land on the same side."""
    return unicodedata.normalize("NFC", posixpath.splitext(posixpath.basename(path))[0])


def stem_is_held(stem: str) -> bool:
    return bytes_are_held([stem.encode(errors="surrogateescape")])


def frame_is_held(place: int, frames: int) -> bool:
    """Holds out two unbroken stretches of a video, since a frame is much like its neighbours."""
    return 2 * _ONE_IN * place // frames % _ONE_IN == _ONE_IN // 2


def are_enough(held: Sequence[bool]) -> bool:
    return len(held) >= _FEWEST and sum(held) >= _FEWEST_HELD and len(held) - sum(held) >= _FEWEST_KEPT
