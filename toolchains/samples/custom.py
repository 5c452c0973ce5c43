"""Makes samples with a user's own function."""

import inspect
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolchains import packing, user_code
from toolchains.errors import Mistake

_MOST = 100_000


def _arrays(sample: Any, function: str, names: Sequence[str]) -> dict[str, Any]:
    if not isinstance(sample, Mapping):
        several = len(names) > 1 and isinstance(sample, list | tuple)
        sample = dict(zip(names, sample if several else [sample], strict=False))
    arrays = {str(name): np.asarray(values) for name, values in sample.items()}
    if any(values.dtype.kind not in "biuf" for values in arrays.values()):
        raise Mistake(
            f"{function} gave something other than numbers.\n"
            "Fix: have it yield an array for each sample, or a dict of them by input name"
        )
    return arrays


def make(function: str, table: str, names: Sequence[str], limit: int | None) -> None:
    """This worker runs the function from the folder `project` on the files in `given`, and writes `samples.tar`."""
    files, made = sorted(path.absolute() for path in Path("given").glob("*/*")), Path("made").absolute()
    made.mkdir()
    random.seed(0)
    np.random.seed(0)
    with user_code.running(function, table):
        read = user_code.load(function)
        samples: Iterator[Any] = read(files) if inspect.signature(read).parameters else read()
        if samples is None or isinstance(samples, Mapping | np.ndarray):
            samples = iter([] if samples is None else [samples])
        # If there are files, the limit has already picked among them, and later picks among their samples.
        for index, sample in enumerate(itertools.islice(samples, None if files else limit)):
            if index == _MOST:
                raise Mistake(f"{function} gives over {_MOST:,} samples.\nFix: have it stop, or set limit in [{table}]")
            np.savez(made / f"{index:08}.npz", **_arrays(sample, function, names))
    if not any(made.iterdir()):
        raise Mistake(f"{function} gave no sample.\nFix: have it yield an array for each, or a dict of them")
    packing.pack_files("samples.tar", {path.name: path for path in made.iterdir()})
