"""What a run leaves when it ends: the table for the terminal, and the files in `build/` for scripts and CI."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

from buildsys.build.ownership import OwnFiles
from buildsys.events import UP_TO_DATE, ActionEvent, Failure, Status
from buildsys.project.layout import BUILD, JUNIT, LAST_RUN, STAGES, SUMMARY, recipe_of, task_name
from buildsys.text import counted, indented, inert, markdown_table, printable, table

HEADINGS = ("variant", "result", "size", "accuracy", "on NPU", "file")


class Row(NamedTuple):
    recipe: str
    name: str
    cells: Sequence[str] = ()
    """The cells under `HEADINGS`. There are none if the run did not get to the variant."""
    passed: bool = False
    warnings: Sequence[str] = ()
    on_quantized: bool = False
    """Its accuracy is that of the model that went into the compiler."""
    public_texts: Sequence[Sequence[str]] = ()
    """Its cells and its warnings as others may see them."""

    @property
    def public(self) -> "Row":
        return self._replace(cells=self.public_texts[0], warnings=self.public_texts[1]) if self.public_texts else self


def footnotes(rows: Sequence[Row]) -> list[str]:
    marked = any(row.on_quantized for row in rows)
    return ["* measured on the quantized model that went into the compiler"] * marked


def warnings(rows: Sequence[Row]) -> Iterator[str]:
    """Gives each warning once, however many variants have it."""
    warned: dict[str, list[str]] = {}
    for row in rows:
        for warning in row.warnings:
            warned.setdefault(warning, []).append(row.name)
    for warning, names in warned.items():
        subject = ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"
        yield f"{subject}: {warning}"


def forced(events: Sequence[ActionEvent]) -> Iterator[str]:
    if compared := [event for event in events if event.differed is not None]:
        other = [event for event in compared if event.differed]
        yield f"forced: {len(other)} of {counted(len(compared), 'result')} differed from the stored ones"
        for event in other:
            yield f"  {event.task}  {event.name}: {', '.join(name.lstrip('_') for name in event.differed or ())}"


def totals(events: Sequence[ActionEvent], seconds: float) -> str:
    outcomes = Counter(event.outcome for event in events)
    rarer = "".join(f", {outcomes[name]} {name}" for name in ("fetched", "failed") if outcomes[name])
    return f"{counted(outcomes['ran'], 'action')} ran, {outcomes['cached']} cached{rarer}, in {seconds:.1f} s"


def summary(rows: Sequence[Row], events: Sequence[ActionEvent], seconds: float) -> str:
    lines = [table([HEADINGS, *(row.cells for row in rows)])] if rows else []
    lines += footnotes(rows)
    lines += [indented(f"warning: {warning}") for warning in warnings(rows)]
    return "\n".join([*lines, *forced(events), totals(events, seconds)])


if TYPE_CHECKING:
    from buildsys.manifest.outgoing import Outgoing

_FORMAT = 1
_KINDS: dict[int, str] = {status: status.name.lower() for status in Status}


class Run(NamedTuple):
    status: int
    failures: Mapping[str, Failure]
    """The failures by task. If the whole run was refused, the task's name is empty."""
    variants: Sequence[Row] = ()
    """Every variant that was asked for, each as far as it got."""
    events: Sequence[ActionEvent] = ()
    seconds: float = 0
    warnings: Sequence[str] = ()
    """The run's own warnings, such as trouble with the remote."""

    @property
    def reached(self) -> list[Row]:
        return [row for row in self.variants if row.cells]

    @property
    def summary(self) -> str:
        return summary(self.reached, self.events, self.seconds)

    @property
    def result(self) -> str:
        if self.status > 128:
            return "interrupted"
        return _KINDS[self.status] if self.failures or not self.status else "task_failed"


def write(own: OwnFiles, run: Run, outgoing: "Outgoing | None" = None) -> None:
    """Only a run with no failure, reason or warning of its own may lack `outgoing`. Raises OSError or Mistake."""
    local, public = (_filtered(run, outgoing, public) if outgoing else run for public in (False, True))
    public = public._replace(variants=[row.public for row in run.variants])
    texts = {LAST_RUN: _last_run(local), JUNIT: _junit(public), SUMMARY: _markdown(public)}
    own.write(BUILD, {name: f"{text}\n".encode() for name, text in texts.items()})


def _filtered(run: Run, outgoing: "Outgoing", public: bool) -> Run:
    failures = {
        task: failure._replace(message=outgoing.text(recipe_of(task), failure.message, public))
        for task, failure in run.failures.items()
    }
    warnings = outgoing.value("", run.warnings, public)
    # Of the three files, only last-run.json gives reasons.
    events = [
        each
        if public or each.reason == UP_TO_DATE
        else each._replace(reason=outgoing.reason(recipe_of(each.task), each.reason, public))
        for each in run.events
    ]
    return run._replace(failures=failures, events=events, warnings=warnings)


def _last_run(run: Run) -> str:
    failures = [
        {"task": task or None, "kind": _KINDS[failure.status], "message": failure.message, "log": failure.log}
        for task, failure in run.failures.items()
    ]
    head = {"format": _FORMAT, "result": run.result, "exit_status": run.status, "warnings": list(run.warnings)}
    # An action to a line: indenting thousands of them takes longer than a run with nothing to do.
    actions = ",".join(f"\n    {json.dumps(event._asdict())}" for event in run.events)
    return f'{json.dumps({**head, "failures": failures}, indent=2)[:-2]},\n  "actions": [{actions}\n  ]\n}}'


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
    for row in run.variants:
        tasks = [task_name(stage, row.recipe, row.name) for stage in (*STAGES, "package", "device")]
        made = case(row.recipe, row.name, tasks, row.passed)
        if row.cells:
            cells = map(": ".join, zip(HEADINGS, row.cells, strict=True))
            ElementTree.SubElement(made, "system-out").text = printable("\n".join([*cells, *row.warnings]))
    for attribute, path in {"tests": "*", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}.items():
        suite.set(attribute, str(len(suite.findall(path))))
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}'


def _markdown(run: Run) -> str:
    parts = [f"## modelmake: {run.result.replace('_', ' ')}"]
    if run.reached:
        parts.append(markdown_table([HEADINGS, *(row.cells for row in run.reached)]))
    parts += map(inert, footnotes(run.reached))
    for task, failure in run.failures.items():
        quoted = printable(failure.message).split("\n")
        parts += [f"### {inert(task or 'Nothing was done')}", "\n".join(f"    {line}" for line in quoted)]
    if told := [*run.warnings, *warnings(run.reached)]:
        parts += ["### Warnings", "\n".join(f"- {inert(warning)}" for warning in told)]
    return "\n\n".join([*parts, *map(inert, forced(run.events)), totals(run.events, run.seconds)])
