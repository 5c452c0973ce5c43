"""`build/report.html`: one page of all that `build/` holds. It reads files, and starts no tool."""

from buildsys.console.reports import PAGE
from buildsys.console.terminal import Terminal
from buildsys.engine.builder import Builder
from buildsys.report import page, privacy, variants
from cache import atomic


def write(builder: Builder, terminal: Terminal) -> None:
    """Raises Mistake or OSError."""
    found = variants.gather(builder)
    if builder.plan.settings.private_samples:
        found = list(privacy.without_samples(builder.plan, found))
    atomic.write(builder.plan.root / PAGE, page.render(builder.plan, found).encode())
    counts = ", ".join(f"{count} {verdict}" for verdict, count in variants.tally(found).items())
    terminal.say(f"wrote {PAGE}: {counts or 'nothing is built'}")
