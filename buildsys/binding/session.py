"""Wraps one `doit run`. It checks the files first, handles signals meanwhile, and writes the summary afterwards."""

import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from doit.task import Task

from buildsys.binding.plug_ins import Reporter
from buildsys.binding.tasks import OurTask
from buildsys.build import stages
from buildsys.build.builder import Builder
from buildsys.build.leftovers import remove_leftovers
from buildsys.build.receipt_writing import write_receipts
from buildsys.build.receipts import Receipts, Shortcut
from buildsys.build.remote_sync import RemoteSync
from buildsys.console.terminal import Terminal
from buildsys.execute import capacity
from buildsys.execute.locking import lock_what_is_new
from buildsys.manifest import wording
from buildsys.manifest.document import Manifest
from buildsys.project.layout import BUILD, OF_A_RUN
from buildsys.project.preflight import check_files
from buildsys.project.problems import Problems
from buildsys.project.variants import PlannedVariant
from buildsys.report import run_summary
from buildsys.report.run_summary import Row
from buildsys.text import show_size
from toolchains.envs import process
from toolchains.errors import Interrupted, Mistake

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Session:
    def __init__(self, builder: Builder, terminal: Terminal, receipts: Receipts, shortcut: Shortcut | None) -> None:
        self.builder = builder
        self.terminal = terminal
        self.receipts = receipts
        self.shortcut = shortcut
        self._remote = RemoteSync(builder)

    def remove_leftovers(self) -> None:
        """Raises Mistake if a file cannot be removed, since it would pass for this run's result."""
        try:
            for path, why in remove_leftovers(self.builder.plan, self.builder.folders.own, self.receipts.names):
                self.terminal.say(f"removed {path}: {why}", sys.stderr)
        except OSError as error:
            fix = "Fix: remove it, since it is out of date"
            raise Mistake(f"{error.filename} cannot be removed: {error.strerror}.\n{fix}") from None

    def drop_replaced_results(self, tasks: Iterable[stages.Task] | None) -> bool:
        if dropped := self._remote.drop_replaced_results(tasks):
            self.receipts.forget()
        return dropped

    def run(self, needed: Sequence[Task], execute: Callable[..., int], options: dict[str, Any]) -> int:
        """`execute` is doit's own run, and `options` are its arguments."""
        builder, terminal, started = self.builder, self.terminal, time.monotonic()
        ours = [task for task in needed if isinstance(task, OurTask)]
        builder.force = options["always"]
        if options["reporter"] is not Reporter:
            terminal.leave_output_alone()
        builder.folders.own.require(BUILD, OF_A_RUN)
        choose_threads, only_ours = False, len(ours) == len(needed)
        if options["num_process"]:
            options["par_type"] = "thread"  # Tools are processes already, and our tasks share one builder.
        if only_ours:  # Otherwise a user's task may make the files, and may not suit threads.
            _preflight(builder, ours)
            stale = (builder.stale(each) for task in ours for each in task.covers)
            choose_threads = options["num_process"] is None and any(stale)
            builder.early_validation.allow(each for task in ours if task.actions for each in task.covers)
        options["num_process"] = options["num_process"] or 0

        with _stopping_on_signals() as received:
            try:
                # A package or a board must never get a replaced result, so those tasks always ask.
                builds_only = only_ours and not any(task.on_request for task in ours)
                self.drop_replaced_results([each for task in ours for each in task.covers] if builds_only else None)
                options |= _threads(builder, options["num_process"], choose_threads)  # Ctrl-C may come meanwhile.
                status = execute(**options) if needed else 0
                with suppress(OSError):  # The build has already told of a cache that cannot be opened.
                    self._remote.push_fresh_results()
                write_receipts(self.receipts, builder, self._row, self._remote.due_at)
            except Interrupted:
                status = 0
            finally:
                builder.close()
                terminal.close()
        if received:
            status = 128 + received[0]
        elif builder.failures:  # doit counts a task that waited for a failed one as an error of its own.
            status = max(failure.status for failure in builder.failures.values())

        report = self._summary(ours, status, time.monotonic() - started)
        try:
            lock_what_is_new(builder.plan, terminal.say, terminal.warn)
            run_summary.write(builder.folders.own, report, builder.folders.outgoing)
        except OSError as error:
            terminal.cannot_write(error)
        if received:
            terminal.say("Stopped. What had finished is kept.", sys.stderr)
        else:
            terminal.say_last(report.summary)
        return int(status)

    def _summary(self, tasks: Sequence[OurTask], status: int, seconds: float) -> run_summary.Run:
        builder = self.builder
        covered = {planned for task in tasks if task.actions for each in task.covers for planned in each.variants}
        variants = builder.plan.variants
        rows = [self._row(each) for each in variants if each in covered]
        events = [event for task in builder.events.values() for event in task]
        if self.shortcut:
            order = {name: place for place, name in enumerate(self.receipts.names)}
            rows = sorted([*map(Row._make, self.shortcut.rows), *rows], key=lambda row: order.get(row.recipe, 0))
            events = [*self.shortcut.events, *events]
        return run_summary.Run(status, builder.failures, rows, events, seconds, self.terminal.warnings)

    def _row(self, planned: PlannedVariant) -> Row:
        if not (manifest := self.builder.folders.manifests.get(planned)):
            return Row(planned.recipe, planned.name)
        public = self.builder.folders.outgoing.manifest(manifest.changed(built_from=None), public=True)
        cells, on_quantized = _cells(planned, manifest), manifest.measured_on == "quantized"
        texts = _cells(planned, public), public.warnings
        return Row(planned.recipe, planned.name, cells, manifest.passed, manifest.warnings, on_quantized, texts)


def _cells(planned: PlannedVariant, manifest: Manifest) -> tuple[str, ...]:
    size, file = (
        "-" if manifest.size is None else show_size(manifest.size),
        f"{planned.folder}/{manifest.artifact or ''}",
    )
    return planned.name, wording.result(manifest), size, wording.accuracy(manifest), wording.npu_share(manifest), file


def _threads(builder: Builder, asked: int, choose: bool) -> dict[str, Any]:
    """Sets how many tools may run here, and gives doit's options."""
    settings, cores = builder.plan.settings, capacity.cores()
    here = capacity.of_this_machine(settings.memory)
    here.slots = cores if choose or settings.cluster.scheduler else max(1, asked)
    # More tasks than tools, since a task may be waiting for an action that another shares.
    on_cluster = builder.executor().slots() if choose and settings.cluster.scheduler else 0
    return {"num_process": on_cluster + 2 * cores, "par_type": "thread"} if choose else {}


def _preflight(builder: Builder, tasks: Sequence[OurTask]) -> None:
    problems = Problems()
    for name in {each.variants[0].recipe for task in tasks for each in task.covers}:
        check_files(builder.plan, builder.plan.recipes[name], problems)
    problems.raise_any()


@contextmanager
def _stopping_on_signals() -> Iterator[list[int]]:
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        process.stop_all()
        received.append(number)
        if len(received) == 1:  # A second signal must not break off the clean-up.
            raise Interrupted

    before = {number: signal.getsignal(number) for number in _SIGNALS}
    for number in _SIGNALS:
        if number.name != "SIGHUP" or before[number] is not signal.SIG_IGN:  # Under nohup, SIGHUP stays ignored.
            signal.signal(number, stop)
    try:
        with suppress(Interrupted):
            yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
