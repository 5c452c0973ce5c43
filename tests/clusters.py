"""A real Dask scheduler and real workers, each a process on loopback with a folder and a cache of its own."""

import json
import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.project import BIN, wait_for, wrapped
from tests.servers import HOST, free_ports

_NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", f"{HOST}:0"]


class Cluster:
    def __init__(self, folder, protocol="tcp", variables=()):
        self.folder, self.store, self.processes = folder, folder / "exchange", {}
        self.port = free_ports(1)[0]
        self.address = f"{protocol}://{HOST}:{self.port}"
        self._variables = dict(variables)

    def env(self, **more):
        """For a build."""
        cluster = {"MODELMAKE_SCHEDULER": self.address, "MODELMAKE_CLUSTER_STORE": str(self.store)}
        return self._variables | cluster | more

    def scheduler(self):
        self._start("scheduler", ["dask", "scheduler", "--host", self.address, *_NO_DASHBOARD], {}, "Scheduler at")

    def our_scheduler(self):
        self._start("scheduler", ["modelmake", "scheduler", self.address], {}, "listens on")

    def worker(self, name, slots=1, **env):
        argv = ["modelmake", "worker", self.address, "--host", HOST, "--name", name, "--slots", str(slots)]
        self._start(name, argv, env, "works for")

    def plain_worker(self, name, *flags, **env):
        argv = ["dask", "worker", self.address, "--name", name, "--nthreads", "1", *_NO_DASHBOARD]
        host = [] if "--listen-address" in flags else ["--host", HOST]
        self._start(name, [*argv, *host, *flags], env, "Registered to")

    def printed(self, name):
        return (self.folder / name / "log").read_text()

    def blobs(self):
        return {path: path.read_bytes() for path in self.store.glob("blobs/*/*")}

    def _start(self, name, argv, env, ready):
        home = self.folder / name
        home.mkdir(parents=True, exist_ok=True)
        own = {"MODELMAKE_CACHE_DIR": str(home / "cache"), "DASK_TEMPORARY_DIRECTORY": str(home), "WORKER": name}
        variables = {**os.environ, "UV_PYTHON_DOWNLOADS": "never", **self._variables, **own, **env}
        with (home / "log").open("w") as log:
            process = subprocess.Popen([BIN / argv[0], *argv[1:]], cwd=home, env=variables, stdout=log, stderr=log)
        self.processes[name] = process
        wait_for(lambda: ready in self.printed(name) or process.poll() is not None)
        assert process.poll() is None, self.printed(name)


@contextmanager
def running(folder, ours=False, **options):
    """With a scheduler, and no worker yet."""
    cluster = Cluster(folder, **options)
    try:
        cluster.our_scheduler() if ours else cluster.scheduler()
        yield cluster
    finally:
        for process in cluster.processes.values():
            process.kill()
            process.wait()


def shell(script, extra='tool = "sh 1"'):
    """A recipe whose one tool may run anywhere. It sees its worker's name in $WORKER."""
    return wrapped(script=script, extra=f'{extra}\nenv = ["WORKER", "LICENCE"]\n')


def held(folder):
    """A script that leaves its process id in `folder` under its worker's name, and waits for the file "go"."""
    folder.mkdir(exist_ok=True)
    note = f"echo $$ > {folder}/.$WORKER; mv {folder}/.$WORKER {folder}/$WORKER"
    return f'{note}; until [ -e {folder}/go ]; do sleep 0.1; done; cp "$1" "$2"'


def started(folder):
    """Waits for a `held` script, and gives its worker and its process id."""
    wait_for(lambda: any(folder.glob("[!.]*")))
    note = next(folder.glob("[!.]*"))
    return note.name, int(note.read_text())


def alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def sdk(folder, version="1"):
    """A folder with one program, which appends its version to a file."""
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/acme-cc").write_text(f'#!/bin/sh\n(cat "$1"; echo acme {version}) > "$2"\n')
    (folder / "bin/acme-cc").chmod(0o755)
    return str(folder)


def entries(project):
    """By key, the digests of the outputs and the report."""
    stored = (json.loads(path.read_text())["entry"] for path in project.store.glob("entries/*/*"))
    return {each["key"]: (each["outputs"], each["data"]) for each in stored}
