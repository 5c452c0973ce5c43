"""Takes one model and its damaged copies through the real validate stage and the real verdict."""

import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import chdir, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.zoo.models import Folders, Model, fetch
from benchmarks.zoo.samples import write_samples
from buildsys.build import manifests
from buildsys.build.actions import StageResult
from buildsys.build.stages import Stages, Task, tasks_of
from buildsys.build.trial_actions import Budget, TrialActions
from buildsys.console.terminal import Terminal
from buildsys.execute.executor import Executor
from buildsys.execute.keys import Keys
from buildsys.manifest.document import Manifest
from buildsys.project import plan
from toolchains.action import Action, Worker
from toolchains.steps import litert

_DAMAGE = Worker(f"{__package__}.damage", "write")
_SAMPLES = {
    "keywords": ("train.npz", "val.npz"),
    "objects": ("data.yaml", "data.yaml"),
    "pages": ("images/train", "images/val"),
}


class Judged(NamedTuple):
    copy: str
    with_labels: Manifest
    without_labels: Manifest


def write_project(model: Model, case: Mapping[str, Any], folders: Folders) -> Path:
    project = folders.work / "limits" / model.name
    shutil.rmtree(project, ignore_errors=True)
    (project / "recipes").mkdir(parents=True)
    source = fetch(model, folders, project)
    write_samples(replace(model, counts=[model.counts[0], case["samples"]]), folders, project / "samples")
    calibration, validation = _SAMPLES.get(model.samples, ("train", "val"))
    lines = [
        'targets = "cpu"\nprecision = ["fp32", "int8"]',
        f'source.{"hub" if model.hub else "path"} = "{source}"',
        "converter.escalate = false",
        f'calibration.files = "samples/{calibration}"',
        f'validate = {{ files = "samples/{validation}", layer_errors = false }}',
        case.get("recipe", ""),
    ]
    (project / "recipes/model.toml").write_text("\n".join(lines))
    (project / "dodo.py").write_text("from buildsys.dodo import *\n")
    return project


def _without_labels(result: StageResult) -> StageResult:
    metrics = result.model.metrics
    labelled = {name.removeprefix("source_") for name in metrics if name.startswith("source_")}
    kept = (name for name in metrics if name.removeprefix("source_") not in labelled and not name.endswith("_drop"))
    return replace(result, model=replace(result.model, metrics={name: metrics[name] for name in kept}))


def judge_copies(project: Path, case: Mapping[str, Any]) -> Iterator[Judged]:
    """Gives the int8 build first, and then each damaged copy of the float one."""
    with chdir(project):
        loaded = plan.open_here()
    stages = Stages(loaded)
    of_float, of_int8 = (task for task in tasks_of(loaded).values() if task.stage == "validate")
    with (
        closing(Terminal(sys.stderr, sys.stderr)) as terminal,
        closing(Budget(Executor(Keys(loaded), terminal), retry=True)) as budget,
    ):

        def run(*tasks: Task) -> None:
            for task in tasks:
                stages.finished[task] = stages.run(task, TrialActions(task.name, budget))

        def judged(copy: str, task: Task) -> Judged:
            run(task)
            results = stages.results(task, planned := task.variants[0])
            both = results, results | {"validate": _without_labels(results["validate"])}
            return Judged(copy, *(manifests.describe(loaded, planned, each) for each in both))

        run(*of_int8.chain[:-1], *of_float.chain[1:-1])
        yield judged("int8", of_int8)
        compiled, planned = of_float.chain[-2], of_float.variants[0]
        sound = stages.finished[compiled][planned].model
        for kind, amount in [(key, each) for key in ("noise", "bits") for each in case.get(key, ())]:
            job = stages.job(compiled.before, planned, TrialActions(compiled.name, budget), "compile")
            given, made = {"model.tflite": sound.file}, ("result.tflite",)
            damaged = job.run(Action("damage", litert.ENVIRONMENT, _DAMAGE, given, made, {kind: amount}))
            stages.finished[compiled] = {planned: job.result(litert.model_from(damaged, sound))}
            yield judged(f"{kind} {amount}", of_float)
