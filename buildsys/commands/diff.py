"""`modelmake diff`: what changed between two builds, and what that did."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from buildsys.console import summary
from buildsys.manifest import wording
from buildsys.manifest.outgoing import Outgoing
from buildsys.project import plan
from buildsys.project.layout import find_root
from buildsys.project.problems import Problems
from buildsys.report import changes
from buildsys.report.changes import Change
from buildsys.report.pairs import Built, Found, Unreadable, pairs
from buildsys.text import counted, inert, markdown_table, printable, show_size, table

_WIDEST_COLUMN = 40
_LONGEST_COMMENT = 60_000
"""Characters. GitHub refuses a comment of more than 65,536."""


class Section(NamedTuple):
    kind: str
    """changed, added, removed, unreadable or unchanged."""
    name: str
    result: str
    causes: Sequence[Change] = ()
    effects: Sequence[Change] = ()
    remarks: Sequence[tuple[str, str]] = ()
    newly_failing: bool = False

    @property
    def tables(self) -> list[tuple[str, Sequence[Change]]]:
        return [("What changed", self.causes), ("What that did", self.effects)] * (self.kind == "changed")


def run(before: str, after: str, markdown: bool) -> str:
    # The manifests may be older than today's settings, and Markdown is for others to read.
    outgoing = Outgoing(plan.load(find_root(), Problems()))

    def filtered(found: Found | None) -> Found | None:
        if isinstance(found, Built):
            board = found.board and outgoing.manifest(found.board, markdown)
            return replace(found, manifest=outgoing.manifest(found.manifest, markdown), board=board)
        return found and found._replace(why=outgoing.text("", found.why, public=False))

    def section(old: Found | None, new: Found | None) -> Section:
        old, new = filtered(old), filtered(new)
        if isinstance(old, Built) and isinstance(new, Built):
            old = replace(old, manifest=outgoing.earlier(old.manifest, new.manifest, markdown))
        return _section(old, new)

    sections = [section(*pair) for pair in pairs(before, after)]
    kinds = Counter(section.kind for section in sections)
    shown = sorted((each for each in sections if each.kind != "unchanged"), key=lambda each: not each.newly_failing)
    totals = ", ".join(
        f"{kinds[kind]} {kind}" for kind in ("changed", "added", "removed", "unreadable", "unchanged") if kinds[kind]
    )
    totals = f"{counted(len(sections), 'variant')}: {totals if shown else 'no difference'}"
    if failing := sum(each.newly_failing for each in shown):
        totals += f"; {failing} newly failing"
    return _markdown(shown, totals) if markdown else "\n\n".join([*("\n".join(_text(each)) for each in shown), totals])


def _section(before: Found | None, after: Found | None) -> Section:
    if isinstance(before, Unreadable) or isinstance(after, Unreadable):
        damaged = [side for side in (before, after) if isinstance(side, Unreadable)]
        return Section("unreadable", damaged[0].name, "unreadable", remarks=[("cause", side.why) for side in damaged])
    if not (before and after):
        only = before or after
        assert only
        manifest = only.manifest
        last = only.board or manifest
        facts = [summary.result(last)]
        if manifest["size"] is not None:
            facts += (
                show_size(manifest["size"]),
                wording.cell(manifest, brief=True),
                f"on NPU {summary.share(manifest)}",
            )
        failures = [("failure", each) for each in last["failures"]] if after else []
        kind = "added" if after else "removed"
        return Section(kind, only.name, f"{kind} ({', '.join(facts)})", remarks=failures, newly_failing=bool(failures))
    both = before.manifest, after.manifest
    old, new = latest = [side.board or side.manifest for side in (before, after)]
    causes, remarks = list(changes.causes(both)), list(changes.remarks(latest if after.board else both))
    if before.asked and after.asked and before.asked != after.asked:
        causes.insert(0, Change("precision", before.asked, after.asked))
    effects = list(changes.effects(both, (before.board, after.board)))
    name, result = (
        " -> ".join(dict.fromkeys(each)) for each in ((before.name, after.name), map(summary.result, latest))
    )
    kind = "changed" if causes or effects or any(lead != "note" for lead, _ in remarks) else "unchanged"
    return Section(kind, name, result, causes, effects, remarks, old["passed"] and not new["passed"])


def _text(section: Section) -> Iterator[str]:
    yield f"{section.name}  {section.result}"
    for title, rows in section.tables:
        yield f"  {title}:" + " nothing that the manifests record" * (not rows)
        lines = ((f"    {row.what}", row.before, "->", row.after, row.note) for row in rows)
        cells = [[printable(cell).replace("\n", " ") for cell in line] for line in lines]
        narrow = [line for line in cells if max(map(len, line[:-1])) <= _WIDEST_COLUMN]
        yield from table(narrow).splitlines()
        yield from (table([line]) for line in cells if line not in narrow)
    yield from (f"  {lead}: {text}".replace("\n", "\n    ") for lead, text in section.remarks)


def _markdown(sections: Sequence[Section], totals: str) -> str:
    parts, length = ["## modelmake diff", totals], 0
    for index, section in enumerate(sections):
        length += len(text := "\n\n".join(_markdown_of(section)))
        if length > _LONGEST_COMMENT:
            parts.append(f"A comment has no room for {len(sections) - index} more. `modelmake diff` prints them all.")
            break
        parts.append(text)
    return "\n\n".join(parts)


def _markdown_of(section: Section) -> Iterator[str]:
    yield f"### {inert(section.name)}: {inert(section.result)}".replace(inert(" -> "), " → ")
    for title, rows in section.tables:
        yield (
            markdown_table([(title, "before", "after", ""), *rows])
            if rows
            else f"{title}: nothing that the manifests record."
        )
    for lead, text in section.remarks:
        yield f"{lead.capitalize()}:"
        yield "\n".join(f"    {line}" for line in printable(text).split("\n"))
