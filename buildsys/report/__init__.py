"""`build/report.html`."""

from buildsys.console.terminal import Terminal
from buildsys.engine.builder import Builder


def write(builder: Builder, terminal: Terminal) -> None:
    """Raises Mistake or OSError."""
