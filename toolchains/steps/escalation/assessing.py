"""Measures a quantized model against its float model on some calibration samples, whatever their format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from toolchains import parallel
from toolchains.dataflow.saturation import LOGITS, Span
from toolchains.errors import Mistake
from toolchains.metrics.closeness import Sample, relative_errors
from toolchains.metrics.compare import Steps, compare
from toolchains.metrics.embeddings import token_masks
from toolchains.metrics.scorer import Clues, Picture
from toolchains.samples import stream, subset
from toolchains.samples.layout import image_size

Run = Callable[[Sequence[stream.Array]], Sequence[stream.Array]]
"""Takes a sample, and gives real values. Both are in the source's layout."""
SAMPLES = 64
_CHECKED, _TOLERANCE = 2, 0.005
_ROOM, _FEWEST_OBJECTS = 2, 20
"""Other objects may have offsets that are twice as large. Fewer objects than that show too little of their sizes."""
_SHARES = (0.0, 1.0)
"""No object is larger than its picture, though an empty anchor's box may be."""
_FILES = ("float.bin", "quantized.bin")


class _Unlabelled:
    def category(self) -> None: ...

    def objects(self, keypoints: int) -> None: ...

    def mask(self, classes: int) -> None: ...

    def characters(self) -> None: ...


def assess(
    runs: Sequence[Run],
    outputs: Sequence[Mapping[str, Any]],
    pictures: Sequence[Mapping[str, Any]],
    assembly: Steps,
    task: str | None,
    most: int = SAMPLES,
    threads: int = 1,
) -> dict[str, Any]:
    """`runs` are the float model and the quantized one. `spans` has the values of each output that matter."""
    samples, names = subset.pick("samples.bin", most), [each["name"] for each in outputs]
    for path, run in zip(_FILES, runs, strict=True):
        stream.write(
            path, (list(map(_shaped, each, outputs)) for each in parallel.in_order(run, samples, threads)), outputs
        )

    def pairs() -> Iterator[tuple[Sample, Sample]]:
        return zip(stream.read(_FILES[0]), stream.read(_FILES[1]), strict=True)

    picture = next((Picture(*image_size(**each)[:2], each["layout"] == "nchw") for each in pictures), None)
    known = Clues({}, picture, own_task=task, token_masks=token_masks(iter(samples)))
    tensors = [{"name": name, "dtype": "float32", "scale": None, "zero_point": None} for name in names]
    try:
        with np.errstate(all="ignore"):
            found = compare(tensors, pairs, [_Unlabelled()] * len(samples), None, known, assembly, False)
    except Mistake as error:  # Validation will say the same, if it matters.
        print(error)
        return {"task": None, "metrics": {}, "spans": []}
    metrics = {name: round(each, 4) for name, each in found["metrics"].items() if isinstance(each, float)}
    return {"task": found["task"], "metrics": metrics, "spans": list(_spans(names, found["observed"]))}


def _spans(names: Sequence[str], observed: Mapping[str, Any]) -> Iterator[Span | None]:
    """A detector's offsets matter only at the anchors that score, and those at the others may be far larger."""
    largest = np.max([[np.abs(each).max(initial=0) for each in sample] for sample in stream.read(_FILES[0])], 0)
    for name, most in zip(names, largest, strict=True):
        low, high = (_ROOM * float(each) for each in observed["outputs"][name].get("source", (0, 0)))
        narrower = observed.get("objects", 0) >= _FEWEST_OBJECTS and 0 < max(-low, high) < most
        known = LOGITS if name in observed["logits"] else _SHARES if name in observed.get("shares", ()) else None
        yield known or ((min(low, 0), max(high, 0)) if narrower else None)


def same_outputs(original: Run, rewritten: Run, samples: Sequence[Sequence[stream.Array]]) -> bool:
    """Checks a rewrite of a float model on the first few samples."""
    errors = relative_errors(*(list(map(run, samples[:_CHECKED])) for run in (original, rewritten)))
    print(f"rewriting the model changes its outputs by {max(errors):.2g} of their size")
    return max(errors) <= _TOLERANCE


def _shaped(values: stream.Array, tensor: Mapping[str, Any]) -> stream.Array:
    """A conversion may add or drop axes of size 1."""
    shape = tensor["shape"] or ()
    return values.reshape(shape) if None not in shape and np.prod(shape) == values.size else values
