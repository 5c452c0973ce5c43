"""Works out the whole of a first recipe."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildsys.drafting import export, preprocess, source
from buildsys.drafting.draft import Ask, Draft, toml
from buildsys.drafting.probe import Description, Probe
from buildsys.drafting.splits import splits_of
from buildsys.events import Listener
from buildsys.execute.executor import Executor
from buildsys.execute.keys import Keys
from buildsys.project.plan import Plan
from buildsys.project.problems import Problems
from buildsys.project.targets import LoadedTarget, Targets
from buildsys.project.variants import own_table
from buildsys.text import counted
from cache.ledger import Ledger
from cache.memo import DigestMemo
from toolchains.errors import Mistake
from toolchains.metrics.table import TASKS
from toolchains.samples.datasets import SUFFIXES, sample_files
from toolchains.samples.select import IMAGE_SUFFIXES, SAMPLE_SUFFIXES, SOUND_SUFFIXES, Selection, suffix_of
from toolchains.vendor import first_targets

CALIBRATION = "data/calibration"
_MOST_CALIBRATED, _MOST_VALIDATED = 200, 1000
_QUANTIZED_ANEW = ("fp32", "fp16", "dynamic-int8")


@dataclass(frozen=True)
class Request:
    """What the user has said. All of it may be left out."""

    model: str | None
    file: str | None
    targets: Sequence[str]
    samples: str | None
    validate: str | None
    shapes: Sequence[str]
    preprocess: Mapping[str, Any]
    name: str | None = None
    """The recipe's name, if it is not to be a new one that follows from the model's."""


def draft_recipe(plan: Plan, request: Request, problems: Problems, listener: Listener, ask: Ask) -> Draft:
    """It writes nothing in the project. `problems` are those that reading the project has found."""
    root, targets = plan.root, _targets(plan.root, request.targets, problems)
    keys = source.keys_for(root, request.model, request.file) if request.model else {"path": "models/model.onnx"}
    origin = source.origin_for(keys)
    name = request.name or source.recipe_name(origin)
    if not request.name and (taken := next((root / "recipes").rglob(f"{name}.toml"), None)):
        raise Mistake(f"{taken.relative_to(root)} exists already.\nFix: edit it, or move it away first")
    draft = Draft(f"recipes/{name}.toml")
    for key, value in keys.items():
        draft.set("source", key, value)
    if not request.model:
        if request.shapes or request.file:
            raise Mistake("--shape and --file are about a model, and none is named.\nFix: modelmake init MODEL")
        draft.to_do.append(f"set path in [source] of {draft.file}")
        _add_targets(draft, targets, request, {})
        _add_samples(draft, root, request)
        _add_limits(draft, {})
        preprocess.add_preprocess(draft, None, request.preprocess, None, (), ask)
        _add_consumers(draft, targets)
        return draft

    with closing(Executor(Keys(plan, DigestMemo(Ledger(None))), listener)) as executor:
        probe = Probe(executor, origin, name)
        _add_targets(draft, targets, request, probe.description)
        _add_description(draft, probe.description)
        selections = _add_samples(draft, root, request)
        _add_limits(draft, probe.description)
        survey = _survey(draft, root, probe, selections[-1]) if selections else {}
        export.add_cures(draft, probe.description)
        runs = export.add_shapes(draft, probe, survey, request.shapes, ask)
        labelled = selections if runs and survey else ()
        preprocess.add_preprocess(draft, probe, request.preprocess, survey.get("pixels"), labelled, ask)
    _add_consumers(draft, targets)
    return draft


def _targets(root: Path, names: Sequence[str], problems: Problems) -> list[LoadedTarget]:
    targets = Targets(root, problems)
    for name in names:
        if fault := targets.fault(name):
            raise Mistake(fault)
    usual = [name for name in first_targets() if not targets.fault(name)]
    chosen = list(filter(None, map(targets.get, names or usual)))
    problems.raise_any()
    return chosen


def _add_targets(draft: Draft, targets: Sequence[LoadedTarget], request: Request, model: Description) -> None:
    """A fully quantized source cannot change its precision, so by default it goes only to targets that have it."""
    precision = model.get("precision", "fp32")
    precision = "int8" if precision in _QUANTIZED_ANEW else precision
    names = [each.name for each in targets if request.targets or precision in each.profile.precisions]
    draft.set("", "targets", names, "`modelmake targets` lists the others")
    draft.set("", "precision", precision)
    for each in (each for each in targets if each.name in names and each.profile.bsp and each.profile.picks_tools):
        draft.comment("", f"{own_table(each.name)}.bsp = {toml(each.profile.bsp)}  # the release that the board runs")
        draft.chosen.append(f"{each.name}: built for release {each.profile.bsp} of its BSP; set bsp if yours differs")


def _add_consumers(draft: Draft, targets: Sequence[LoadedTarget]) -> None:
    """The program on a board may resize otherwise than the model was trained with, and has the last word."""
    for name, consumer in ((each.name, each.profile.consumer) for each in targets):
        for key, value in consumer.resizing.items() if consumer else ():
            if consumer and draft.values["preprocess"].get(key, value) != value:
                draft.set(f"{own_table(name)}.preprocess", key, value, f"what {consumer.name} does")


def _add_description(draft: Draft, model: Description) -> None:
    for side, tensors in (("input", model.get("inputs", ())), ("output", model.get("outputs", ()))):
        for tensor in tensors:
            shape = f"[{', '.join(str(size or '?') for size in tensor['shape'] or ())}]"
            kind = f"{tensor.get('dtype', '')} {shape}".strip()
            draft.comment("source", f"{side} {toml(tensor['name'])}: {kind}")
    labels = model.get("labels")
    known = {"task": not model.get("cut") and model.get("task"), "labels": labels and counted(len(labels), "name")}
    if known := {key: value for key, value in known.items() if value}:
        draft.chosen.append(f"{' and '.join(known)}, from the model's metadata: {', '.join(map(str, known.values()))}")


def _add_samples(draft: Draft, root: Path, request: Request) -> list[Selection]:
    """Gives the samples in which to look for labels, in that order. The last are those to calibrate on."""
    files, held = splits_of(root, source.from_root(root, request.samples)) if request.samples else (CALIBRATION, None)
    if request.validate:
        whole, part = splits_of(root, source.from_root(root, request.validate))
        held = part or whole
    elif held:
        first, second = map(os.path.basename, (files, held))
        first, second = (f"the train split of {first}", "its val split") if files == held else (first, second)
        draft.chosen.append(f"samples: {first} to calibrate on, and {second} to validate on")
    draft.set("calibration", "files", files, "a folder, a glob or a file")
    draft.set("calibration", "limit", _MOST_CALIBRATED)
    if held:
        draft.set("validate", "files", held, "its val split" * (suffix_of(held) in SUFFIXES))
        if len(_found(draft, root, Selection("validation", (held,)))) > _MOST_VALIDATED:
            draft.set("validate", "limit", _MOST_VALIDATED)
    else:
        draft.comment(
            "validate", 'files = "data/holdout"  # without it, a fifth of the calibration samples is held out'
        )
    if not request.samples:
        draft.to_do.append(f"put typical inputs (images, .npy or .npz) in {files}, or set files in [calibration]")
        return []
    calibration = Selection("calibration", (files,))
    if not _found(draft, root, calibration):
        return []
    if not held:
        return [calibration]
    both = (
        [Selection("calibration", (files, held))] if os.path.isdir(root / files) and os.path.isdir(root / held) else []
    )
    return [*both, Selection("validation", (held,)), calibration]


def _add_limits(draft: Draft, model: Description) -> None:
    agreement = TASKS[model.get("task") or "classification"].against_source.metric
    draft.comment("validate", f"min_{agreement} = 0.95", "max_cpu_ops = 0")


def _found(draft: Draft, root: Path, selection: Selection) -> Sequence[str]:
    """Samples that are not there yet do not keep the recipe from being written."""
    try:
        return sample_files(root, selection, (*SAMPLE_SUFFIXES, *SOUND_SUFFIXES))
    except Mistake as mistake:
        draft.to_do.append(f"mend the samples for {mistake}")
        return ()


def _survey(draft: Draft, root: Path, probe: Probe, selection: Selection) -> Mapping[str, Any]:
    """It is empty if the samples cannot be read, or are sounds."""
    paths: Sequence[str] = ()
    with suppress(Mistake):
        paths = sample_files(root, selection)
    is_open = any(each["shape"] is None or None in each["shape"][1:] for each in probe.description.get("inputs", ()))
    if not paths or (not is_open and all(suffix_of(path) in IMAGE_SUFFIXES for path in paths)):
        return {"pixels": True} if paths else {}
    try:
        return probe.survey(selection)
    except Mistake as mistake:
        draft.to_do.append(f"mend the samples: {mistake}")
        return {}
