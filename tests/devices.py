"""This machine as a board: a real sshd on loopback, and stand-ins for the vendors' programs."""

import json
import os
import socket
import subprocess
import sys
import tarfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.project import system_program, wait_for
from tests.servers import HOST, free_ports

STAND_INS = Path(__file__).parent / "stand_ins/boards"


def program(folder, name, script=None):
    """A shell script; by default, one that starts the stand-in of that name."""
    folder.mkdir(parents=True, exist_ok=True)
    script = script or f'exec {sys.executable} {STAND_INS / name}.py "$@"'
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return folder / name


@dataclass
class Sshd:
    folder: Path
    port: int

    @property
    def arguments(self):
        """With which ssh reads nothing of the developer's."""
        return ["-F", str(self.folder / "ssh_config")]


@contextmanager
def sshd(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
        server, keygen = system_program("sshd"), system_program("ssh-keygen")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # which its service makes, and which root's sshd insists on
    for key in ("host", "user", "other"):
        subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (port,) = free_ports(1)
    (folder / "known_hosts").write_text(f"[{HOST}]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress {HOST}:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\n"
        "StrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n"
        f"DisableForwarding yes\nSetEnv HOME={folder}\n"
    )
    (folder / "ssh_config").write_text(
        f"Host stranger\nIdentityFile {folder}/other\nHost board\nIdentityFile {folder}/user\nHost *\n"
        f"HostName {HOST}\nPort {port}\nIdentitiesOnly yes\nIdentityAgent none\nKexAlgorithms curve25519-sha256\n"
        f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\n"
    )

    def listening():
        assert running.poll() is None, (folder / "log").read_text()
        with suppress(OSError), socket.create_connection((HOST, port)):
            return True

    with subprocess.Popen([server, "-D", "-f", folder / "sshd_config", "-E", folder / "log"]) as running:
        try:
            wait_for(listening)
            yield Sshd(folder, port)
        finally:
            running.terminate()


def name_board(project, **keys):
    """Writes [device.desk] after whatever else modelmake.toml has."""
    path = project / "modelmake.toml"
    before = path.read_text().partition("[device.desk]")[0] if path.exists() else ""
    variables = {f"environment.{name}": value for name, value in keys.pop("environment", {}).items()}
    lines = (f"{key} = {json.dumps(value, default=str)}" for key, value in (keys | variables).items())
    path.write_text("\n".join([before, "[device.desk]", *lines, ""]))


def is_running(pid):
    """A container may have nothing that reaps orphans."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def unpacked(project, name):
    folder = project.root.parent / "unpacked"
    with tarfile.open(project / f"build/packages/{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


def run_in(folder, *argv, status=0, python=sys.executable, env=()):
    """One of a package's programs, from another folder. Gives all that it printed."""
    start = [python, "-E", "-s", "-B"] if argv[0].endswith(".py") else ["sh"]
    variables = {**os.environ, **{name: str(value) for name, value in dict(env).items()}}
    options = {"cwd": folder.parent, "env": variables, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run([*start, folder / argv[0], *argv[1:]], text=True, **options)
    assert done.returncode == status, done.stdout
    return done.stdout
