"""Shows a run as it goes: a line for each tool, and on a terminal a spinner for each that is at work."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from buildsys.events import Failure
from buildsys.project.layout import in_ci
from buildsys.text import indented, printable, show_size
from toolchains.progress import Progress

_WORTH_A_LINE = 5_000_000
"""A transfer of fewer bytes is over before anyone could read about it."""
_QUIET_SECONDS = 30


def _how_far(progress: Progress) -> str:
    seconds = math.ceil(progress.seconds_left)
    left = f"{seconds} s" if seconds < 100 else f"{round(seconds / 60)} min"
    return f"{progress.share:.0%} done, about {left} left"


def discard(stream: TextIO) -> None:
    """Silences a pipe that its reader has closed. Otherwise Python would complain of it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Terminal:
    def __init__(self, out: TextIO, errors: TextIO) -> None:
        self._out = out
        self._errors = errors
        self._live = out.isatty() and os.environ.get("TERM") != "dumb" and not in_ci()
        self._lock = threading.RLock()
        self._progress: Any = None
        self._spinners: dict[str, Any] = {}
        self.warnings: list[str] = []
        self._spoke = False
        self._told: dict[str, str] = {}
        self._shown: dict[tuple[str, str], Progress | None] = {}
        self._last_line: dict[str, float] = {}

    def say(self, text: str, stream: TextIO | None = None, style: str | None = None) -> None:
        stream = stream or self._out
        text = printable(text, stream.encoding)
        with self._lock:
            self._spoke = True
            if self._progress and stream.isatty():
                self._progress.console.out(text, style=style, highlight=False)
                return
            try:
                stream.write(f"{text}\n")
                stream.flush()
            except BrokenPipeError:  # `doit | head` should still build.
                discard(stream)

    def ask(self, question: str) -> str:
        """Gives the line that the user types, or "" if nobody is at a terminal."""
        if in_ci() or not (sys.stdin and sys.stdin.isatty() and self._errors.isatty()):
            return ""
        live = self._live
        self.close()  # A spinner would draw over the answer.
        self._live = live
        print(printable(f"\n{question}", self._errors.encoding), end="", file=self._errors, flush=True)
        return sys.stdin.readline().strip()

    def say_last(self, text: str) -> None:
        self.say(f"\n{text}" if self._spoke else text)

    def leave_output_alone(self) -> None:
        """Call this when another of doit's reporters owns the standard output."""
        self._out, self._live = self._errors, False

    def working(self, task: str, doing: str) -> None:
        with self._lock:
            self.idle(task)
            if self._live:
                description = printable(f"{task}  {doing.partition(' <- ')[0]}", self._out.encoding)
                self._spinners[task] = self._started().add_task(description)
            self.say(f".  {task}  {doing}")

    def progress(self, task: str, action: str, progress: Progress | None) -> None:
        """Shows it beside the spinner. A log gets a line now and then instead."""
        with self._lock:
            if self._shown.get((task, action)) == progress:
                return
            self._shown[task, action] = progress
            text = f"{task}  {action}{f'  {_how_far(progress)}' if progress else ''}"
            if task in self._spinners:
                self._progress.update(self._spinners[task], description=printable(text, self._out.encoding))
            elif progress and (now := time.monotonic()) > self._last_line.setdefault(task, now) + _QUIET_SECONDS:
                self._last_line[task] = now
                self.say(f"   {text}")

    def idle(self, task: str) -> None:
        with self._lock:
            self._last_line.pop(task, None)
            if task in self._spinners:
                self._progress.remove_task(self._spinners.pop(task))

    @contextmanager
    def transfer(self, task: str, verb: str, size: int) -> Iterator[Callable[[int], None]]:
        moved = 0

        def tick(chunk: int) -> None:
            nonlocal moved
            with self._lock:
                if chunk and not moved and size >= _WORTH_A_LINE:
                    self.working(task, f"{verb} {show_size(size)}")
                moved += chunk
                if task in self._spinners:
                    shown = f"{task}  {verb} {show_size(moved)} of {show_size(size)}"
                    self._progress.update(self._spinners[task], description=printable(shown, self._out.encoding))

        try:
            yield tick
        finally:
            self.idle(task)

    def restored(self, task: str, how: str, reason: str) -> None:
        self.say(f"-- {task}  {how} <- {reason}", style="dim")

    def failed(self, task: str, failure: Failure) -> None:
        with self._lock:
            first = self._told.setdefault(failure.message, task)
        message = failure.message if first == task else f"the same as {first}"
        log = f"\nLog: {failure.log}" if failure.log and first == task else ""
        self.say(indented(f"{task} failed: {message}{log}"), self._errors, "red")

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self.say(indented(f"warning: {message}"), self._errors, "yellow")

    def cannot_write(self, error: OSError) -> None:
        self.warn(f"{error.filename or 'build/'} cannot be written: {error.strerror}")

    def close(self) -> None:
        with self._lock:
            self._live = False
            if self._progress:
                self._progress.stop()
            self._progress, self._spinners = None, {}

    def _started(self) -> Any:
        if not self._progress:
            # Slow to import, and a run with nothing to do shows no spinner.
            from rich.console import Console
            from rich.progress import Progress as Spinners
            from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

            columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
            self._progress = Spinners(*columns, console=Console(file=self._out), transient=True)
            self._progress.start()
        return self._progress
