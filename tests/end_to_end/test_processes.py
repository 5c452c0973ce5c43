"""Signals, and two runs at once."""

import signal
import subprocess

import pytest

from tests.project import wait_for, wrapped


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@pytest.mark.parametrize("threads", [(), ("-n", "0")])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.heavy
def test_a_signal_stops_every_child_and_keeps_what_had_finished(project, tmp_path, number, threads):
    pid, go = tmp_path / "pid", tmp_path / "go"
    stubborn = f'trap \'\' TERM; [ -e {go} ] || {{ sleep 1000 & echo $! > {pid}; wait; }}; cp "$1" "$2"'
    exporter = '[export]\ndriver = "command"\nrun = ["cp", "{input}", "{output}"]'
    project.recipe(wrapped(script=stubborn, extra=exporter).replace('export.driver = "none"', ""))
    build = project.start(*threads)
    wait_for(lambda: pid.exists() and pid.read_text())
    build.send_signal(number)
    printed = build.communicate()[0]
    assert build.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in printed
    wait_for(lambda: not alive(pid.read_text().strip()))
    go.touch()
    assert project.ran() == ["compile/compile"]


def test_runs_at_once_run_each_tool_once(project, tmp_path):
    project.recipe(wrapped(script=f'echo run >> {tmp_path}/runs; sleep 1; date +%N > "$2"'))
    builds = [project.start() for _ in range(3)]
    printed = [build.communicate()[0] for build in builds]
    assert [build.returncode for build in builds] == [0, 0, 0], printed
    assert (tmp_path / "runs").read_text() == "run\n"
    assert project.ran() == []
