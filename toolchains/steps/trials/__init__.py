"""What `modelmake init` asks about samples: their sizes, and how well the source does on them with each scaling."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from toolchains.action import Action, Folder, Worker
from toolchains.driver import Job, Model
from toolchains.samples.select import SAMPLE_SUFFIXES, Selection, suffix_of
from toolchains.steps import samples

_WORKER = f"{__name__}.worker"
_SURVEYED = 64


def survey(job: Job, selection: Selection) -> Mapping[str, Any]:
    """Gives a `worker.Survey` of some of the files."""
    paths = job.files(replace(selection, limit=_SURVEYED), SAMPLE_SUFFIXES)
    files = Folder(tuple((f"{index:08}{suffix_of(path)}", path) for index, path in enumerate(paths)), selection.label)
    return job.run(Action("survey", samples.environment_for(paths), Worker(_WORKER, "survey"), {"samples": files})).data


def can_rank(job: Job, source: Model, selection: Selection) -> bool:
    """Tells whether the source runs here, and the samples have labels. No usual scaling suits over 8 bits a channel."""
    preparing = samples.action(job, source, selection)
    report = job.run(preparing).data
    labelled = report["labelled"] or samples.other_labels(job, preparing, report)
    return bool(source.infer and labelled and report["brightest_deep"] is None)


def rank(jobs: Sequence[Job], source: Model, selection: Selection) -> Mapping[str, Any] | None:
    """Runs the source with each job's preprocessing. Gives a `worker.Ranking`, or None if no task reads the labels."""
    assert source.infer
    preparing = samples.action(job := jobs[0], source, selection)
    prepared = job.run(preparing)
    given = samples.other_labels(job, preparing, prepared.data)
    for index, each in enumerate(jobs):
        fed = samples.prepare(each, source, selection).outputs["samples.bin"]
        given[f"{index}.bin"] = source.infer(each, "run-source", fed)
    settings = {
        "count": len(jobs),
        "names": [each["name"] for each in source.outputs],
        "samples": samples.how_prepared(preparing),
        "assembly": list(source.original.assembly),
        "own_task": source.original.task,
    }
    inputs = {**given, "labels.json": prepared.outputs["labels.json"]}
    return job.run(Action("rank", preparing.tool, Worker(_WORKER, "rank"), inputs, options=settings)).data.get(
        "ranking"
    )
