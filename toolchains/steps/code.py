"""A user's own function, with the files that it may see."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from toolchains.action import Folder
from toolchains.driver import Job
from toolchains.errors import Mistake
from toolchains.packing import is_inside
from toolchains.samples.select import Selection, select


def _selection(function: str, inputs: Sequence[str], label: str) -> Selection:
    return Selection(label, (function.rpartition(":")[0], *inputs), hidden=True)


def files(job: Job, function: str, inputs: Sequence[str], label: str) -> Folder:
    """Gathers the function's files at the paths that they have in the project. A worker gets them as `project/`."""
    return Folder(tuple((path, path) for path in job.files(_selection(function, inputs, label))), label)


def faults(root: Path, function: str, inputs: Sequence[str], label: str) -> Iterator[str]:
    selection = _selection(function, inputs, label)
    for path in (each for each in selection.patterns if not is_inside(each)):
        yield f'"{path}" is outside the project.\nFix: copy or link it into the project'
    try:
        select(root, selection)
    except Mistake as mistake:
        yield str(mistake)
