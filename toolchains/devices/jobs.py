"""Copies files to a board, runs steps there under a time limit, and cleans up."""

import os
import posixpath
import random
import re
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from toolchains.devices.links import Connection
from toolchains.envs import process
from toolchains.errors import ToolFailure

_MARK = "@modelmake"
_SCRIPT = "modelmake-job.sh"
_SLACK = 30
"""We wait this many seconds longer than the board's own time limits."""
ABSENT = (126, 127)
"""A shell gives these statuses for a program that it cannot start, and for one that it cannot find."""


class Unavailable(ToolFailure):
    """The board is unreachable or busy, so it would take no other job either."""


@dataclass(frozen=True)
class Job:
    files: Mapping[str, Path]
    """Each file is copied to the path in the job's folder that is its key."""
    steps: Mapping[str, Sequence[str]]
    """These named commands are tried in turn, until one has written output*.bin."""
    environment: Mapping[str, str]
    """In these values, in a command's words and in `folder`, a leading ~/ is the home folder on the board."""
    folder: str | None
    timeout: int
    """Each step may take this many seconds."""
    wait: float
    """The job waits this many seconds for someone else's job to end."""
    room: int = 0
    """The job's outputs need this many bytes."""


@dataclass(frozen=True)
class Step:
    name: str
    log: str
    status: int | None
    """The status is None if the connection ended before the step did."""
    timed_out: bool
    stuck: bool
    """The step's process outlived SIGKILL."""


@dataclass(frozen=True)
class Outcome:
    steps: Sequence[Step]
    outputs: bytes | None = None


def run(connection: Connection, job: Job, tell: Callable[[str], None]) -> Outcome:
    """Raises ToolFailure if the job could not be started."""
    script = connection.scratch / _SCRIPT
    script.write_bytes(_script(job).encode(errors="surrogateescape"))
    files = {**job.files, _SCRIPT: script}
    folder, free = _make_folder(connection, job, files)
    try:
        needed = sum(path.stat().st_size for path in files.values()) + 2 * job.room
        if free is not None and free < needed:
            raise ToolFailure(
                f"its disk is full: {posixpath.dirname(folder)} has {free:,} bytes free, and the job needs {needed:,}."
                "\nFix: free some space, or set folder to a larger disk"
            )
        for name, path in files.items():
            connection.copy(connection.link.put(path, f"{folder}/{name}"), path.stat().st_size)
        printed = _run_when_free(connection, job, folder, tell)
        if not (steps := _steps(printed)):
            raise connection.diagnose(printed, "the job did not start")
        has_outputs = f"{_MARK} outputs\n" in printed
        return Outcome(steps, connection.fetch(f"{folder}/outputs", job.room) if has_outputs else None)
    finally:
        connection.clean_up(f"rm -rf {shlex.quote(folder)}")


def _word(text: str) -> str:
    return f'"$HOME"{shlex.quote(text[1:] or "/")}' if text.partition("/")[0] == "~" else shlex.quote(text)


def _script(job: Job) -> str:
    exports = (f"export {name}={_word(value)}" for name, value in job.environment.items())
    steps = (" ".join(map(_word, ["step", name, *command])) for name, command in job.steps.items())
    return "\n".join([Path(__file__).with_name("job.sh").read_text(), *exports, *steps, "finish\n"])


def _make_folder(connection: Connection, job: Job, files: Mapping[str, Path]) -> tuple[str, int | None]:
    """Makes the job's folder on the board. Returns its path, and the free bytes there if the board can tell."""
    name = f"modelmake-job-{os.urandom(6).hex()}"
    inner = sorted({posixpath.join(name, posixpath.dirname(each)) for each in files})
    usual = '"$([ -d /data/local/tmp ] && echo /data/local/tmp || echo /tmp)"'
    top = _word(f"./{job.folder}" if job.folder.startswith("-") else job.folder) if job.folder else usual
    script = (
        f'top={top}; mkdir -p "$top" && cd "$top" && umask 077 && mkdir {shlex.join(inner)} '
        f'&& echo && echo "{_MARK} in $PWD" && df -Pk . 2> /dev/null'
    )
    status, printed = connection.call(connection.link.shell(script), 60)
    if not (made := re.search(f"^{_MARK} in (.*)", printed, re.MULTILINE)):
        otherwise = "it did not answer in time" if status is None else "it gave no shell"
        raise Unavailable(str(connection.diagnose(printed, otherwise)))
    free = re.search(r" \d+ +\d+ +(\d+) +\d+% ", printed[made.end() :])
    return posixpath.join(made[1], name), int(free[1]) * 1024 if free else None


def _run_when_free(connection: Connection, job: Job, folder: str, tell: Callable[[str], None]) -> str:
    command = connection.link.shell(f"cd {shlex.quote(folder)} && exec sh {_SCRIPT} {job.timeout}")
    deadline, told = time.monotonic() + job.wait, False
    while True:
        printed = connection.call(command, job.timeout * len(job.steps) * 1.5 + _SLACK)[1]
        if not (busy := re.search(rf"{_MARK} busy (\d+)", printed)):
            return printed
        if time.monotonic() >= deadline:
            raise Unavailable(
                f"another job has had it for over {job.wait:g} s: the board's process {busy[1]}.\n"
                "Fix: try again later, or raise wait. If that process is stuck in a driver, reboot the board"
            )
        if not told:
            tell("waiting for another job to end")
            told = True
        # The pause is random, so that two jobs that collided do not collide again.
        time.sleep(random.uniform(0.5, 1.5))
        process.raise_if_stopping()


def _steps(printed: str) -> list[Step]:
    # The script's "alive" marks may fall in the middle of a line of the step's output.
    _, *parts = re.split(f"{_MARK} step (.*)\n", printed.replace(f"{_MARK} alive\n", ""))
    steps = []
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        marks = dict(re.findall(rf"{_MARK} (\w+) ?(\d*)\n", text))
        log = re.sub(f"{_MARK} .*\n?", "", text)
        status = int(marks["status"]) if "status" in marks else None
        steps.append(Step(name, log, status, "timeout" in marks, "stuck" in marks))
    return steps
