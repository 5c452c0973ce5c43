"""Wraps a tool that has no driver, in any stage. Its files are opaque to us."""

import difflib
import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from itertools import filterfalse
from pathlib import Path

from pydantic import Field

from toolchains.action import Action, File, Folder, Input, Program, Result, Worker
from toolchains.driver import Driver, Job, Measurement, Model, Variant
from toolchains.errors import Mistake
from toolchains.options import Options, Paths, ProjectPath
from toolchains.packing import is_inside
from toolchains.samples.holdout import NONE_HELD, OneSide
from toolchains.samples.select import Selection, may_be_sample, select, suffix_of

_PLACEHOLDERS = ("input", "output", "calibration", "validation", "target", "precision", "sdk")
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")  # A shell's ${name} is left alone.


class CommandOptions(Options):
    run: list[str] = Field(min_length=1, description="The program and its arguments. No shell reads them.")
    inputs: Paths | None = Field(None, description="Files that it reads, copied to the same relative paths.")
    output: ProjectPath | None = Field(None, description="The name of the file that it writes.")
    tool: str | None = Field(None, description="Its name and version. Change this when the tool changes.")
    sdk: str | None = Field(None, description="An SDK from modelmake.toml, whose files identify the tool.")
    env: list[str] = Field([], description="Environment variables to pass on, such as a licence server's.")

    @property
    def placeholders(self) -> set[str]:
        return {name for argument in self.run for name in _PLACEHOLDER.findall(argument)}


def check(stage: str, variant: Variant, options: CommandOptions) -> Iterator[tuple[str, str]]:
    for name in sorted(options.placeholders - set(_PLACEHOLDERS)):
        if close := difflib.get_close_matches(name, _PLACEHOLDERS, 1, 0.75):
            yield "run", f"unknown placeholder {{{name}}}. Did you mean {{{close[0]}}}?"
    if "calibration" in options.placeholders and not (variant.calibration and variant.calibration.patterns):
        yield "run", "{calibration} has no files.\nFix: set files in [calibration]"
    if "validation" in options.placeholders and not (variant.measuring and variant.measuring.patterns):
        yield "run", "{validation} has no files.\nFix: set files in [validate]"
    if "sdk" in options.placeholders and not options.sdk:
        yield "run", "{sdk} has no SDK.\nFix: set sdk"
    if options.sdk and options.sdk not in variant.sdks:
        yield "sdk", f'unknown SDK "{options.sdk}".\nFix: set path in [sdk.{options.sdk}] of modelmake.toml'
    if options.output and (not is_inside(options.output) or options.output == "."):
        yield "output", f'output "{options.output}" is not a file name.\nFix: use one such as "model.bin"'
    yield from _check_inputs(variant, options)


def _check_inputs(variant: Variant, options: CommandOptions) -> Iterator[tuple[str, str]]:
    for path in filterfalse(is_inside, options.inputs or ()):
        yield "inputs", f'"{path}" is outside the project.\nFix: copy or link it into the project, or use sdk'
    try:
        given = select(variant.root, Selection("inputs", tuple(options.inputs or ()), hidden=True))
    except Mistake as mistake:
        yield "inputs", str(mistake)
        return
    for index, path in enumerate(map(posixpath.normpath, options.run)):
        on_the_path = index == 0 and "/" not in options.run[0]
        unlisted = is_inside(path) and not (on_the_path or path in (*given, options.output))
        if unlisted and os.path.isfile(variant.root / path):
            yield "run", f'the command runs in a private folder, without "{path}".\nFix: add it to inputs'


@lru_cache(maxsize=16)
def _samples(root: Path, paths: tuple[str, ...], label: str) -> Folder:
    """Names each sample by its path from the deepest folder that holds them all."""
    places = [os.path.abspath(os.path.join(root, path)) for path in paths]
    top = os.path.join(os.path.commonpath(list(set(map(os.path.dirname, places)))), "")
    names = (place[len(top) :].replace(os.sep, "/") for place in places)
    return Folder(tuple(zip(names, paths, strict=True)), label)


def _are_selected(variant: Variant, paths: Iterable[str]) -> bool:
    """Whether the recipe names any of those files as a sample."""
    selections = filter(None, (variant.calibration, variant.validation))
    patterns = [each for selection in selections for each in selection.patterns]
    return any(fnmatchcase(path, each) or f"{path}/".startswith(f"{each}/") for path in paths for each in patterns)


def _program(options: CommandOptions) -> Program:
    if name := options.tool or options.sdk:
        return Program(name, sdk=options.sdk)
    # With no name to go by, the program's own bytes are the best that we know.
    name = options.run[0]
    found = shutil.which(name) if posixpath.isabs(name) or "/" not in name else None
    return Program(posixpath.basename(name), File(found, "program") if found else None)


def _run(stage: str, job: Job, model: Model, options: CommandOptions, output: str | None) -> Result:
    variant = job.variant
    staged = f"_input/model{model.suffix.rstrip('/')}"
    inputs: dict[str, Input] = {staged: model.file}
    has_samples = bool(options.placeholders & {"calibration", "validation"})
    if options.inputs:
        paths = job.files(Selection("inputs", tuple(options.inputs), hidden=True))
        inputs["."] = Folder(tuple((path, path) for path in paths), "inputs")
        has_samples = has_samples or any(map(may_be_sample, paths)) or _are_selected(variant, paths)
    selections = {"calibration": variant.calibration, "validation": variant.measuring}
    for name, selection in selections.items():
        if selection and name in options.placeholders:
            inputs[f"_{name}"] = _samples(variant.root, job.files(selection), selection.label)

    values = {"input": staged, "output": output, "target": variant.target, "precision": variant.precision}
    values |= {name: f"_{name}" for name in selections}
    run = [_PLACEHOLDER.sub(lambda found: values.get(found[1]) or found[0], word) for word in options.run]
    return job.run(
        Action(
            stage,
            _program(options),
            Worker(f"{__name__}.worker", "measure" if stage == "validate" else "transform"),
            inputs,
            outputs=() if stage == "validate" else ("_output",),
            options={"run": run, "output": output, "env": sorted(options.env), "has_samples": has_samples},
            inherits=("PATH", *options.env),
            shareable=bool(options.tool or options.sdk),
            may_quote_samples=has_samples,
        )
    )


def transform(stage: str, job: Job, model: Model, options: CommandOptions) -> Model:
    output = options.output or f"model{model.suffix.rstrip('/')}"
    file = _run(stage, job, model, options, output).outputs["_output"]
    name = posixpath.basename(options.output) if options.output else None
    if stage == "compile":  # A compiler keeps the interface, but nothing tells us where the operators run.
        return replace(model, file=file, suffix=suffix_of(output), name=name, opaque=True, infer=None)
    return Model(file, suffix_of(output), name=name, rewrites=model.rewrites)


def validate(job: Job, model: Model, options: CommandOptions) -> Model:
    output = options.output or ("metrics.json" if "output" in options.placeholders else None)
    metrics = _run("validate", job, model, options, output).data["metrics"]
    if (selection := job.variant.measuring) and selection.holdout and not isinstance(job.files(selection), OneSide):
        job.warn(NONE_HELD)
    return replace(model, metrics={**model.metrics, **metrics}, measurement=Measurement("deliverable"))


DRIVER = Driver(
    CommandOptions,
    steps={stage: partial(transform, stage) for stage in ("export", "quantize", "compile")} | {"validate": validate},
    check=check,
    opaque=True,
)
