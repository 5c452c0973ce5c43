"""The table that closes a run, from plain data."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from buildsys.events import ActionEvent
from buildsys.text import counted, indented, table

HEADINGS = ("variant", "result", "size", "accuracy", "on NPU", "file")


class Row(NamedTuple):
    recipe: str
    name: str
    cells: Sequence[str] = ()
    """Under `HEADINGS`. There are none if the run did not get to it."""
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
    """Each once, however many variants have it."""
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
