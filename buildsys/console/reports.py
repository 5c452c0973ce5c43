"""What a run leaves in `build/` for scripts and CI."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from buildsys.console import summary
from buildsys.console.markdown import inert, markdown_table
from buildsys.console.summary import Manifest
from buildsys.console.text import printable
from buildsys.engine.events import ActionEvent, Failure, Status
from buildsys.project.recipe import STAGES
from buildsys.project.variants import PlannedVariant
from cache import atomic

_OF_A_RUN = ("build/last-run.json", "build/junit.xml", "build/summary.md")
PAGE = "build/report.html"
FILES = (*_OF_A_RUN, PAGE)
_FORMAT = 1
_KINDS: dict[int, str] = {status: status.name.lower() for status in Status}


@dataclass(frozen=True)
class Run:
    status: int
    failures: Mapping[str, Failure]
    """By task; under "" if the run was refused."""
    variants: Mapping[PlannedVariant, Manifest | None] = field(default_factory=dict)
    """All that were asked for, each as far as it got."""
    events: Sequence[ActionEvent] = ()
    seconds: float = 0
    warnings: Sequence[str] = ()
    """The run's own, such as trouble with the remote."""

    @property
    def reached(self) -> dict[PlannedVariant, Manifest]:
        return {planned: manifest for planned, manifest in self.variants.items() if manifest}

    @property
    def result(self) -> str:
        if self.status > 128:
            return "interrupted"
        return _KINDS[self.status] if self.failures or not self.status else "task_failed"


def write(root: Path, run: Run) -> None:
    for name, text in zip(_OF_A_RUN, (_last_run(run), _junit(run), _markdown(run)), strict=True):
        atomic.write(root / name, f"{text}\n".encode())


def _last_run(run: Run) -> str:
    failures = [
        {"task": task or None, "kind": _KINDS[failure.status], "message": failure.message, "log": failure.log}
        for task, failure in run.failures.items()
    ]
    head = {"format": _FORMAT, "result": run.result, "exit_status": run.status, "warnings": list(run.warnings)}
    return json.dumps({**head, "failures": failures, "actions": list(map(asdict, run.events))}, indent=2)


def _junit(run: Run) -> str:
    suite = ElementTree.Element("testsuite", name="modelmake", time=f"{run.seconds:.3f}")
    seconds: dict[str, float] = {}
    for event in run.events:
        seconds[event.task] = seconds.get(event.task, 0) + event.seconds

    def case(group: str, name: str, tasks: Sequence[str], passed: bool) -> ElementTree.Element:
        time = f"{sum(seconds.get(task, 0) for task in tasks):.3f}"
        made = ElementTree.SubElement(suite, "testcase", classname=printable(group), name=printable(name), time=time)
        if failure := next((run.failures[task] for task in tasks if task in run.failures), None):
            tag, text = "failure" if failure.status == Status.MISSED_LIMIT else "error", printable(failure.message)
            ElementTree.SubElement(made, tag, type=_KINDS[failure.status], message=text.partition("\n")[0]).text = text
        elif not passed:
            ElementTree.SubElement(made, "skipped", message="not validated")
        return made

    if "" in run.failures:
        case("modelmake", "recipes", [""], False)
    for planned, manifest in run.variants.items():
        made = case(
            planned.recipe, planned.name, list(map(planned.task, STAGES)), bool(manifest and manifest["passed"])
        )
        if manifest:
            cells = map(": ".join, zip(summary.HEADINGS, summary.row(planned, manifest), strict=True))
            ElementTree.SubElement(made, "system-out").text = printable("\n".join([*cells, *manifest["warnings"]]))
    for attribute, path in {"tests": "*", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}.items():
        suite.set(attribute, str(len(suite.findall(path))))
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}'


def _markdown(run: Run) -> str:
    parts = [f"## modelmake: {run.result.replace('_', ' ')}"]
    if run.reached:
        parts.append(markdown_table([summary.HEADINGS, *(summary.row(*each) for each in run.reached.items())]))
    parts += map(inert, summary.footnotes(run.reached))
    for task, failure in run.failures.items():
        lines = printable(failure.message).split("\n")
        parts += [f"### {inert(task or 'Nothing was done')}", "\n".join(f"    {line}" for line in lines)]
    if warnings := [*run.warnings, *summary.warnings(run.reached)]:
        parts += ["### Warnings", "\n".join(f"- {inert(warning)}" for warning in warnings)]
    return "\n\n".join([*parts, *map(inert, summary.forced(run.events)), summary.totals(run.events, run.seconds)])
