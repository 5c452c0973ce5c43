"""Finds the samples to calibrate on and those to validate on, in a folder or dataset that has both."""

import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from toolchains.errors import Mistake
from toolchains.samples import datasets
from toolchains.samples.select import SAMPLE_SUFFIXES, SOUND_SUFFIXES, Selection, is_litter, suffix_of

# The first name on each side that a folder has is taken.
_CALIBRATION = ("calibration", "calib", "train", "training")
_VALIDATION = ("holdout", "validation", "val", "valid", "validate", "eval", "dev", "test", "testing")
_BESIDE_SPLITS = ("labels", "annotations", "masks")


def splits_of(root: Path, path: str) -> tuple[str, str | None]:
    """Gives the `files` of [calibration], and those of [validate] if the path has a part for that."""
    folders = [each for each in (path, posixpath.normpath(f"{path}/images")) if (root / each).is_dir()]
    yamls = [each for each in (_entries(root, path) if folders else [path]) if _is_dataset(root, each)]
    if len(yamls) == 1:
        with suppress(Mistake):
            train = datasets.sample_files(root, Selection("calibration", (yamls[0],)))
            with suppress(Mistake):
                if set(train).isdisjoint(datasets.sample_files(root, Selection("validation", (yamls[0],)))):
                    return yamls[0], yamls[0]
            return yamls[0], None
    return next(filter(None, (_named_splits(root, each) for each in folders)), (path, None))


def _entries(root: Path, folder: str) -> list[str]:
    names = sorted(each.name for each in (root / folder).iterdir() if not is_litter(each.name, hidden=False))
    return [posixpath.normpath(posixpath.join(folder, name)) for name in names]


def _is_dataset(root: Path, path: str) -> bool:
    with suppress(Mistake):
        return suffix_of(path) in datasets.SUFFIXES and bool({"train", "val"} & datasets.parsed(root, path).keys())
    return False


def _words(path: str) -> list[str]:
    return re.findall(r"[a-z]+", posixpath.basename(path).lower())


def _holds_samples(folder: Path) -> bool:
    suffixes = (*SAMPLE_SUFFIXES, *SOUND_SUFFIXES)
    return any(suffix_of(name) in suffixes for _, _, names in os.walk(folder) for name in names)


def _named_splits(root: Path, folder: str) -> tuple[str, str] | None:
    """Every part must be named as a split, since "train" may also be one class of many."""
    named = (each for each in _entries(root, folder) if set(_words(each)).isdisjoint(_BESIDE_SPLITS))
    parts = [each for each in named if suffix_of(each) in (".npz", ".npy") or _holds_samples(root / each)]
    if any(set(_words(each)).isdisjoint(_CALIBRATION + _VALIDATION) for each in parts):
        return None
    calibration, validation = _only(parts, _CALIBRATION), _only(parts, _VALIDATION)
    return (calibration, validation) if calibration and validation and calibration != validation else None


def _only(parts: Sequence[str], names: Sequence[str]) -> str | None:
    found = next(filter(None, ([each for each in parts if name in _words(each)] for name in names)), [])
    return found[0] if len(found) == 1 else None
