"""Runs a variant on each board that has its target."""

from collections.abc import Collection, Mapping
from functools import partial

from buildsys.build import boards
from buildsys.build.builder import Builder
from buildsys.build.stages import Task
from buildsys.delivery import contents, readings
from buildsys.delivery.contents import Contents
from buildsys.events import Failure, Status
from buildsys.project.layout import BOARD_LOG, lock_file
from buildsys.project.settings import DeviceTable
from buildsys.project.variants import PlannedVariant
from buildsys.verdict.boards import BoardRun, amended
from cache.digest import digest_json
from cache.locks import locked
from cache.tiers import Cache
from toolchains.devices import jobs
from toolchains.devices.links import Adb, Connection, Ssh
from toolchains.driver import Job
from toolchains.envs import process
from toolchains.errors import Mistake, ToolFailure


class BoardRuns:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._listener = builder.listener
        self._unavailable: dict[str, str] = {}
        """Why each board cannot be used, so that the other variants need not wait to learn the same."""

    def run(self, name: str, task: Task) -> Failure | None:
        try:
            return self._builder.build_and_then(name, task, partial(self._on_every_board, name, task))
        finally:
            self._listener.idle(name)

    def _on_every_board(self, name: str, task: Task, job: Job, cache: Cache) -> Failure | None:
        """The verdict that is kept is that of the first board to fail it, or else the last one's."""
        builder, plan, planned = self._builder, self._builder.plan, task.variants[0]
        built = builder.folders.manifests[planned].as_built()
        devices = [key for key, each in plan.settings.devices.items() if each.target == planned.variant.target]
        failures: list[tuple[Status, str]] = []
        measured: dict[str, BoardRun] = {}
        with contents.laid_out(plan, planned, built, (), job, cache, real=not plan.settings.private_samples) as package:
            for device in devices:
                try:
                    measured[device] = self._measure(name, planned, package, device)
                except ToolFailure as failure:
                    failures.append((Status.TOOL_FAILED, f"{device} cannot be used: {failure}"))

        earlier = boards.recall(plan, planned, built)
        if earlier and not amended(built, earlier).passed and _still_holds(earlier, devices, measured):
            measured[earlier.device] = earlier
        verdicts = [(found, amended(built, found)) for found in measured.values()]
        for found, described in verdicts:
            status = Status.TOOL_FAILED if found.fault else Status.MISSED_LIMIT
            failures += [(status, text) for text in described.failures]
            if described.passed:
                self._listener.say(f".  {name}  {found.device}: {readings.headline(found)}")

        log = None
        if verdicts:
            found, described = next((each for each in verdicts if not each[1].passed), verdicts[-1])
            boards.remember(plan, planned, found, failed=not described.passed)
            builder.folders.manifests[planned] = described
            if not described.passed:
                builder.folders.own.remove_file(planned.archive)
                log = f"{planned.folder}/{BOARD_LOG}"
            builder.folders.own.write(planned.folder, boards.files(described, found))
        if not failures:
            return None
        return Failure(max(status for status, _ in failures), "\n".join(text for _, text in failures), log)

    def _measure(self, name: str, planned: PlannedVariant, package: Contents, device: str) -> BoardRun:
        """Raises ToolFailure if the board cannot be used."""
        plan = self._builder.plan
        table = plan.settings.devices[device]
        connection, work = Connection(_link(table), plan.root, package.scratch), _job(package, table)

        def tell(doing: str) -> None:
            self._listener.working(name, f"{device}: {doing}")

        # The board has a lock of its own. This one spares it our copies while it is timing another.
        with locked(lock_file(plan.root, digest_json(connection.link.login())), process.raise_if_stopping):
            if device in self._unavailable:
                raise ToolFailure(self._unavailable[device])
            tell("running")
            try:
                outcome = jobs.run(connection, work, tell)
            except jobs.Unavailable as failure:
                self._unavailable[device] = str(failure)
                raise
        return readings.measurement(package.spec, planned, device, table, outcome)


def _still_holds(failure: BoardRun, devices: Collection[str], measured: Mapping[str, BoardRun]) -> bool:
    """A failure holds until its board has judged the model again, or has been replaced by another that has."""
    again = [found for name, found in measured.items() if name == failure.device or failure.device not in devices]
    # A run that compares no outputs says nothing about outputs that were wrong.
    return not any(found.fault or found.errors is not None or not failure.wrong_outputs for found in again)


def _link(table: DeviceTable) -> Ssh | Adb:
    if table.ssh:
        return Ssh(table.ssh, table.arguments)
    return Adb(table.adb if isinstance(table.adb, str) else None, table.arguments)


def _program(path: str) -> str:
    """A job has a new folder, so a relative path can only be meant from where a login starts."""
    return f"~/{path}" if "/" in path and not path.startswith(("/", "~/")) else path


def _job(package: Contents, table: DeviceTable) -> jobs.Job:
    spec, files = package.spec, package.files
    commands = {
        "benchmark.sh": ["sh", "benchmark.sh", *table.flags],
        "benchmark.py": [_program(table.python), "benchmark.py"],
    }
    steps = {script: command for script, command in commands.items() if script in files}
    if not steps:
        raise Mistake(
            f"modelmake knows no program that runs {spec.manifest['artifact']} on {spec.manifest['target']}.\n"
            "Fix: build its package, whose README says what to do; or set runner in the target's [launch]"
        )
    inputs = (name for name in files if name.startswith("sample/") and name.endswith(".bin"))
    needed = (spec.model, *inputs, *steps, *["run.py"] * ("benchmark.py" in steps))
    environment = {"PYTHONUNBUFFERED": "1", **table.environment}
    environment |= {"RUNNER": _program(table.runner)} if table.runner else {}
    room = sum(values.nbytes for values in spec.sample.outputs) if spec.sample else 0
    chosen = {name: files[name] for name in needed}
    return jobs.Job(chosen, steps, environment, table.folder, table.timeout, table.wait, room)
