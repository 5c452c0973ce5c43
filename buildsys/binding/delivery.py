"""The doit tasks that take a passing variant to a board: `package` and `device`."""

from collections.abc import Iterator, Sequence

from buildsys.binding.tasks import OurTask
from buildsys.console.terminal import Terminal
from buildsys.engine.builder import Builder
from buildsys.engine.stages import Task


def doit_tasks(builder: Builder, terminal: Terminal, tasks: Sequence[Task]) -> Iterator[OurTask]:
    yield from ()
