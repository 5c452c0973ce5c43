"""Chooses the metrics that suit a model's outputs."""

from __future__ import annotations

from dataclasses import replace

from toolchains.errors import Mistake
from toolchains.metrics import classification, detection, embeddings, keypoints, segmentation
from toolchains.metrics.scorer import Glimpse, Scorer

# In the order in which they are guessed.
_RECOGNISERS = {
    "detection": (detection.recognise,),
    "pose": (detection.recognise, keypoints.recognise),
    "segmentation": (segmentation.recognise,),
    "embedding": (embeddings.recognise,),
    "classification": (classification.recognise,),
}
_WANTS = {
    "detection": "a YOLO head, or an SSD's boxes and scores; for offsets from anchors, set anchors",
    "pose": "a YOLO pose head, rows of y, x and score, or heat maps; for a head of several classes, set keypoints",
    "segmentation": "a map of class scores or of class numbers",
    "embedding": "a vector",
    "classification": "a vector of class scores",
}


def choose(task: str | None, glimpse: Glimpse) -> Scorer | None:
    """With no `task`, None unless the outputs leave little doubt."""
    if glimpse.output and glimpse.outputs and glimpse.output not in glimpse.outputs:
        raise Mistake(
            f'the model has no output "{glimpse.output}".\nFix: in [validate], name {" or ".join(glimpse.outputs)}'
        )
    if task is None:
        every = dict.fromkeys(each for some in _RECOGNISERS.values() for each in some) if glimpse.outputs else {}
        return next(filter(None, (recognise(glimpse) for recognise in every)), None)
    if task not in _RECOGNISERS:
        return None
    for recognise in _RECOGNISERS[task] if glimpse.outputs else ():
        if (scorer := recognise(replace(glimpse, stated=True))) and (scorer.task == task or task == "detection"):
            return scorer
    shapes = ", ".join(f'"{name}" {list(values.shape[1:])}' for name, values in glimpse.candidates.items())
    raise Mistake(
        f"the outputs ({shapes or 'whose shapes vary'}) do not suit the task {task}, which reads {_WANTS[task]}.\n"
        'Fix: in [validate], name the one to read as output; or set task = "generic", and measure it with function'
    )
