"""`modelmake diff` pairs the variants under two paths, and prints what changed between them and what that did."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from buildsys.manifest import document, wording
from buildsys.manifest.document import Manifest
from buildsys.manifest.outgoing import Outgoing
from buildsys.project import plan
from buildsys.project.layout import MANIFEST, REPORTS, find_root
from buildsys.project.problems import Problems
from buildsys.report import changes
from buildsys.report.changes import Change
from buildsys.text import counted, inert, markdown_table, printable, show_size, table
from toolchains.errors import Mistake

_KINDS = ("one variant", "a recipe's folder", "a whole build folder")
"""What a path stands for, by how many folders deep its manifests lie."""


@dataclass(frozen=True)
class Built:
    name: str
    manifest: Manifest
    board: Manifest | None
    asked: str | None
    """The precision that the recipe asked for, if the folder's name tells."""


class Unreadable(NamedTuple):
    name: str
    why: str


Found = Built | Unreadable


def _load(path: Path) -> Built:
    manifest, board = document.read_with_board(path, str(path))
    # A failed build has no tensors to read a precision from, and a folder's name has the one that was asked for.
    folder, target = path.absolute().parent.name, f"{manifest.target}-"
    asked = folder.removeprefix(target) if folder.startswith(target) else None
    name = ":".join(filter(None, (manifest.recipe, manifest.target, asked or manifest.precision)))
    return Built(name, manifest, board, asked)


def _one_of_several(top: Path, path: Path) -> Found:
    try:
        return _load(path)
    except Mistake as mistake:
        return Unreadable(path.parent.relative_to(top).as_posix(), str(mistake))


def _found(given: str) -> tuple[int, dict[str, Found]]:
    """Gives how deep the manifests lie, and each manifest under its folder's path."""
    top = Path(given)
    if not top.exists():
        raise Mistake(f"{given} does not exist.\nFix: name a manifest.json, or a folder in build/")
    if not top.is_dir():
        return 0, {".": _load(top)}
    for depth in range(len(_KINDS)):
        if paths := sorted(top.glob("*/" * depth + MANIFEST)):
            load = partial(_one_of_several, top) if depth else _load
            return depth, {path.parent.relative_to(top).as_posix(): load(path) for path in paths}
    if any((top / name).is_file() for name in REPORTS):  # This is a run in which nothing was validated.
        return len(_KINDS) - 1, {}
    fix = f"name {top / 'build'}" if (top / "build").is_dir() else "name build/ or a folder in it, after `doit`"
    raise Mistake(f"{given} holds no {MANIFEST}.\nFix: {fix}")


def pairs(before: str, after: str) -> list[tuple[Found | None, Found | None]]:
    (old_depth, old), (new_depth, new) = _found(before), _found(after)
    if old_depth != new_depth:
        kinds = f"{before} is {_KINDS[old_depth]}, and {after} is {_KINDS[new_depth]}"
        raise Mistake(f"{kinds}.\nFix: name two of one kind")
    return [(old.get(name), new.get(name)) for name in sorted({*old, *new})]


_WIDEST_COLUMN = 40
_LONGEST_COMMENT = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""


class Section(NamedTuple):
    kind: str
    """This is "changed", "added", "removed", "unreadable" or "unchanged"."""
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
        facts = [wording.result(last)]
        if manifest.size is not None:
            facts += (
                show_size(manifest.size),
                wording.accuracy(manifest, brief=True),
                f"on NPU {wording.npu_share(manifest)}",
            )
        failures = [("failure", each) for each in last.failures] if after else []
        kind = "added" if after else "removed"
        return Section(kind, only.name, f"{kind} ({', '.join(facts)})", remarks=failures, newly_failing=bool(failures))
    both = before.manifest, after.manifest
    old, new = latest = [side.board or side.manifest for side in (before, after)]
    causes, remarks = list(changes.causes(both)), list(changes.remarks(latest if after.board else both))
    if before.asked and after.asked and before.asked != after.asked:
        causes.insert(0, Change("precision", before.asked, after.asked))
    effects = list(changes.effects(both, (before.board, after.board)))
    name, result = (
        " -> ".join(dict.fromkeys(each)) for each in ((before.name, after.name), map(wording.result, latest))
    )
    kind = "changed" if causes or effects or any(lead != "note" for lead, _ in remarks) else "unchanged"
    return Section(kind, name, result, causes, effects, remarks, old.passed and not new.passed)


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
