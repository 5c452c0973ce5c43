"""Runs a variant on each board that has its target."""

from functools import partial

from buildsys.console.terminal import Terminal
from buildsys.delivery import contents, readings
from buildsys.delivery.contents import Contents
from buildsys.engine import boards
from buildsys.engine.builder import Builder
from buildsys.engine.events import Failure, Status
from buildsys.engine.stages import Task
from buildsys.engine.state import FOLDER
from buildsys.project.devices import DeviceTable
from cache import atomic
from cache.digest import digest_json
from cache.locks import locked
from cache.tiers import Cache
from toolchains.devices import jobs
from toolchains.devices.links import Adb, Connection, Ssh
from toolchains.driver import Job
from toolchains.envs import process
from toolchains.errors import Mistake, ToolFailure


def run(builder: Builder, terminal: Terminal, name: str, task: Task) -> Failure | None:
    """`task` is the variant's last."""
    try:
        return builder.follow(name, task, partial(_on_every_board, builder, terminal, name, task))
    finally:
        terminal.idle(name)


def _on_every_board(
    builder: Builder, terminal: Terminal, name: str, task: Task, job: Job, cache: Cache
) -> Failure | None:
    """The verdict that is kept is that of the first board to fail, or else the last one's."""
    plan, planned = builder.plan, task.variants[0]
    built, log = boards.as_built(builder.manifests[planned]), f"{planned.folder}/{boards.LOG}"
    devices = {key: each for key, each in plan.settings.devices.items() if each.target == planned.variant.target}
    with contents.laid_out(plan, planned, built, (), job, cache) as package:
        for device, table in devices.items():

            def tell(doing: str, device: str = device) -> None:
                terminal.working(name, f"{device}: {doing}")

            connection = Connection(_link(table), plan.root, package.scratch)
            work = _job(package, table)
            # The board has a lock of its own. This one spares it our copies while it is timing another.
            lock = plan.root / FOLDER / "locks" / digest_json(connection.link.login())
            try:
                with locked(lock, process.raise_if_stopping):
                    tell("running")
                    outcome = jobs.run(connection, work, tell)
                found = readings.measurement(package.kit, planned, device, table, outcome)
            except ToolFailure as failure:
                return Failure(Status.TOOL_FAILED, f"{device} cannot be used: {failure}")

            boards.remember(plan, planned, found)
            builder.manifests[planned] = described = boards.amended(built, found)
            for file, data in boards.files(described, found).items():
                atomic.write(plan.root / planned.folder / file, data)
            if described["failures"]:
                status = Status.TOOL_FAILED if found.fault else Status.MISSED_LIMIT
                return Failure(status, "\n".join(described["failures"]), log)
            terminal.say(f".  {name}  {device}: {readings.headline(found)}")
    return None


def _link(table: DeviceTable) -> Ssh | Adb:
    if table.ssh:
        return Ssh(table.ssh, table.arguments)
    return Adb(table.adb if isinstance(table.adb, str) else None, table.arguments)


def _job(package: Contents, table: DeviceTable) -> jobs.Job:
    kit, files = package.kit, package.files
    commands = {"benchmark.sh": ["sh", "benchmark.sh", *table.flags], "benchmark.py": [table.python, "benchmark.py"]}
    steps = {script: command for script, command in commands.items() if script in files}
    if not steps:
        raise Mistake(
            f"modelmake knows no program that runs {kit.manifest['artifact']} on {kit.manifest['target']}.\n"
            "Fix: build its package, whose README says what to do; or set runner in the target's [launch]"
        )
    inputs = (name for name in files if name.startswith("sample/") and name.endswith(".bin"))
    needed = (kit.model, *inputs, *steps, *["run.py"] * ("benchmark.py" in steps))
    environment = {"PYTHONUNBUFFERED": "1", **table.environment} | ({"RUNNER": table.runner} if table.runner else {})
    room = sum(values.nbytes for values in kit.sample.outputs) if kit.sample else 0
    chosen = {name: files[name] for name in needed}
    return jobs.Job(chosen, steps, environment, table.folder, table.timeout, table.wait, room)
