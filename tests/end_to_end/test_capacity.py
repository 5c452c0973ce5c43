"""How many tools run at once."""

import os
import subprocess

import pytest

from buildsys.execute import capacity
from tests.project import wait_for, wrapped


def most_at_once(project, tmp_path, *arguments, least, **env):
    """Each tool waits until `least` have started, and then gives the others a moment to start as well."""
    log = tmp_path / "log"
    script = (
        f"echo + >> {log}; until [ $(grep -c + {log}) -ge {least} ]; do sleep 0.02; done; sleep 0.2; echo - >> {log}"
    )
    for number in range(least + 2):
        project.recipe(wrapped(script=f'{script}; echo {number} > "$2"', extra="timeout = 60"), f"r{number}")
    project.doit(*arguments, env=env)
    marks = log.read_text().split()
    return max(marks[:end].count("+") - marks[:end].count("-") for end in range(len(marks)))


def test_a_tool_runs_on_every_core(project, tmp_path):
    assert most_at_once(project, tmp_path, least=capacity.cores(), MODELMAKE_MEMORY="1TB") == capacity.cores()


@pytest.mark.parametrize(("memory", "most"), [("1TB", 3), ("1.2GB", 2), ("1MB", 1)])
def test_no_more_tools_start_than_memory_holds_and_one_always_does(project, tmp_path, memory, most):
    assert most_at_once(project, tmp_path, "-n", "3", least=most, MODELMAKE_MEMORY=memory) == most


def test_a_large_model_takes_more_room(project, tmp_path):
    project.write("model.txt", os.urandom(10_000_000))
    assert most_at_once(project, tmp_path, "-n", "3", least=1, MODELMAKE_MEMORY="1.2GB") == 1


def test_a_containers_limits_count(tmp_path, monkeypatch):
    for name, text in {"cpu.max": "50000 100000", "memory.max": "3000", "memory.stat": "anon 1000\nfile 900"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(capacity, "_CGROUPS", tmp_path)
    assert (capacity.cores(), capacity.free_memory()) == (1, 2000)


def test_no_fork_server_outlives_a_build_that_is_killed(project, tmp_path):
    def servers():
        listed = subprocess.run(["ps", "-eww", "-o", "args="], capture_output=True, text=True).stdout
        return [line for line in listed.splitlines() if str(project.store) in line]

    project.recipe(wrapped(script=f"touch {tmp_path}/started; sleep 1000"))
    build = project.start()
    wait_for((tmp_path / "started").exists)
    assert servers()
    build.kill()
    build.communicate()
    wait_for(lambda: not servers())


def test_the_server_that_starts_early_after_an_edit_runs_the_tool_and_ends_with_the_build(project):
    project.recipe(wrapped(script='ps -ww -o args= -p $PPID > "$2"'))
    project.doit()
    assert str(project.store) in project.result()
    project.write("model.txt", "other weights")
    project.doit()
    assert f"forkserver.py {project.root} " in project.result()
    assert f"forkserver.py {project.root} " not in subprocess.getoutput("ps -eww -o args=")
