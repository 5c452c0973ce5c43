import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from buildsys.project.pins import environments, shipped
from cache.locks import locked
from tests.project import wait_for
from toolchains.envs.install import find_python, install, interpreter
from toolchains.envs.pins import BadPins, Pins, parse
from toolchains.envs.process import last_lines
from toolchains.errors import ToolFailure

OURS = f"{sys.version_info.major}.{sys.version_info.minor}"
SIX = Pins(OURS, ("six==1.16.0",))


def six_version(python):
    return subprocess.check_output([python, "-c", "import six; print(six.__version__)"], text=True).strip()


def test_two_spellings_of_a_list_are_equal():
    assert parse("# Python: 3.12\nB_c == 2  # why\n\na==1") == parse("# python: 3.12\na==1\nb-c==2")


def test_a_list_with_no_python_changes_only_the_packages_that_it_names():
    assert parse("b==3", parse("# python: 3.12\na==1\nb==2")).packages == ("a==1", "b==3")


@pytest.mark.parametrize("line", ["numpy", "numpy>=2", "-e ."])
def test_an_unpinned_line_is_refused(line):
    with pytest.raises(BadPins, match="is not pinned") as refusal:
        parse(f"# python: 3.12\n{line}")
    assert refusal.value.line == 2


def test_shipped_lists_are_as_the_refresh_command_writes_them():
    for environment in environments().values():
        assert shipped(environment).text() == environment.shipped.read_text()


def test_runs_at_once_install_once(tmp_path):
    starts = []
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: install(tmp_path / "env", SIX, locked, lambda: starts.append(1)), range(3)))
    assert (len(starts), six_version(found[0])) == (1, "1.16.0")


def test_an_install_killed_halfway_is_not_taken_for_finished(tmp_path):
    script = f"""
import time
from pathlib import Path
from cache.locks import locked
from toolchains.envs import install, pins
fill = install._fill
install._fill = lambda *arguments: (fill(*arguments), Path({str(tmp_path)!r}, "filled").touch(), time.sleep(1000))
install.install(Path({str(tmp_path)!r}, "envs/env"), pins.{SIX!r}, locked)
"""
    with subprocess.Popen([sys.executable, "-c", script]) as installer:
        wait_for((tmp_path / "filled").exists)
        installer.kill()
    assert interpreter(tmp_path / "envs/env") is None
    assert six_version(install(tmp_path / "envs/env", SIX, locked)) == "1.16.0"
    assert not list(tmp_path.glob("envs/*unfinished*"))


def test_a_failed_install_names_the_package_and_leaves_nothing(tmp_path):
    with pytest.raises(ToolFailure, match="six"):
        install(tmp_path / "env", Pins(OURS, ("six==0.0.0.1",)), locked)
    assert not (tmp_path / "env").exists()


def test_a_shim_that_fails_is_passed_over_and_a_missing_python_says_how_to_get_it(tmp_path, monkeypatch):
    shim = tmp_path / "python3.99"
    shim.write_text("#!/bin/sh\nexit 127\n")
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    with pytest.raises(ToolFailure, match=r"put python3\.99 on PATH"):
        find_python("3.99", tmp_path / "downloads", tmp_path)


def test_the_last_lines_of_a_log_leave_out_frames_and_progress_bars():
    log = (
        "\x1b[32mloading\x1b[0m\n 10%|#  | 1/10\r100%|###| 10/10\nTraceback (most recent call last):\n"
        '  File "a.py", line 1, in f\n    g()\n    ^^^\nValueError: bad axis\n\n'
    )
    assert last_lines(log) == "| loading\n| ValueError: bad axis"
