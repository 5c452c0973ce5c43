"""What it would take to measure a metric that a recipe sets a limit on."""

from buildsys.engine.findings import PLACEMENT, Build, of_accuracy
from buildsys.project.problems import closest

# By the first word of a metric's name.
_TASKS = {
    **dict.fromkeys(("top1", "top5", "score"), "classification"),
    **dict.fromkeys(("detection", "map", "map50"), "detection"),
    "oks": "pose",
    **dict.fromkeys(("pixel", "foreground", "miou"), "segmentation"),
    **dict.fromkeys(("embedding", "neighbour"), "embedding"),
}
_LABELS = {
    "classification": 'class folders, or an .npz file with a "labels" array',
    "embedding": 'three or more samples in class folders, or in an .npz file with a "labels" array',
    "detection": "pictures with YOLO label files",
    "pose": "pictures with YOLO label files that have keypoints",
    "segmentation": 'pictures with masks, or an .npz file with masks as "labels"',
}


def cure(build: Build, metric: str) -> str:
    """To follow "remove the limit, or"."""
    model = build.model
    if metric in PLACEMENT:
        return "use a compiler that tells where operators run"
    if not of_accuracy(metric):
        return f"move it to [target.NAME]: nothing estimates that for {build.planned.variant.target}"
    if not model.measured_on:
        return "give it samples, and a model that this host can run"
    if model.task and metric in ("sqnr_db", "cosine"):
        return "give it samples to which the source responds"
    task = _TASKS.get(metric.removeprefix("source_").partition("_")[0])
    if not task or not model.task:
        close = closest(metric, [name for name in model.metrics if build.value(name) is not None])
        return f'correct its name: "{close}" was measured' if close else "have the validator report it"
    measured = {model.task, *(_TASKS.get(name.partition("_")[0]) for name in model.metrics)}
    if task not in measured and (task, model.task) != ("detection", "pose"):
        return f'set task = "{task}" in [validate]: the task is now {model.task}'
    if metric.startswith("top5") and "top5_agreement" not in model.metrics:
        return "use top-1, since the model has five classes or fewer"
    if metric.endswith(("_agreement", "_db")):
        return (
            f"give [validate] files {'more samples' if task == 'embedding' else 'in which the source finds something'}"
        )
    return f"give [validate] files {_LABELS[task]}"
