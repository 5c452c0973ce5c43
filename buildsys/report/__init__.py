"""`build/report.html`: one page of all that `build/` holds. It reads files, and starts no tool."""

from buildsys.console.terminal import Terminal
from buildsys.engine.builder import Builder
from buildsys.engine.leftovers import note_written
from buildsys.project.layout import BUILD, PAGE
from buildsys.report import page, variants


def write(builder: Builder, terminal: Terminal) -> None:
    """Raises Mistake or OSError."""
    found = variants.gather(builder)
    builder.own_files.write(BUILD, {PAGE: page.render(builder.plan, found).encode()})
    note_written(builder.plan, builder.own_files, f"{BUILD}/{PAGE}")
    counts = ", ".join(f"{count} {verdict}" for verdict, count in variants.tally(found).items())
    terminal.say(f"wrote {BUILD}/{PAGE}: {counts or 'nothing is built'}")
