"""A long step says how far it is, and how long it will take."""

import io
import itertools

import numpy as np

from buildsys.console import terminal
from tests.project import wrapped
from toolchains import progress
from toolchains.samples import stream


def test_a_worker_that_reads_samples_tells_its_share_and_the_time_left(tmp_path, monkeypatch):
    stream.write(path := str(tmp_path / "samples.bin"), [[np.zeros(100_000)]] * 4, [{"name": "x"}])
    monkeypatch.setattr(progress, "file", tmp_path / progress.NAME)
    monkeypatch.setattr(progress.time, "monotonic", itertools.count(0, 10).__next__)
    told = [progress.read(tmp_path) for _ in stream.read(path)]
    assert told[0] is None and progress.read(tmp_path) is None
    assert np.allclose(told[1:], [(0.25, 30), (0.5, 20), (0.75, 10)], rtol=0.01)
    told = [progress.read(tmp_path) for _ in progress.through_all("abcd")]
    assert told == [None, (0.25, 30), (0.5, 20), (0.75, 10)]


def test_a_log_gets_a_line_every_half_minute(monkeypatch):
    shown = terminal.Terminal(out := io.StringIO(), out)
    monkeypatch.setattr(terminal.time, "monotonic", itertools.count(0, 20).__next__)
    for step in range(1, 6):
        shown.progress("validate:a", "run-model", progress.Progress(step / 5, 200 - 40 * step))
    assert out.getvalue().splitlines() == [
        "   validate:a  run-model  60% done, about 80 s left",
        "   validate:a  run-model  100% done, about 0 s left",
    ]


def test_the_build_shows_what_a_running_tool_tells(project):
    project.append("\nfrom buildsys.console import terminal\nterminal._QUIET_SECONDS = -1", "dodo.py")
    project.recipe(wrapped(script='echo 0.25 600 > ../progress; until [ -e $GO ]; do sleep 0.1; done; cp "$1" "$2"'))
    project.edit("$GO", str(project / "go"), "recipes/a.toml")
    with project.start() as running:
        told = next(line for line in running.stdout if "left" in line)
        project.write("go", "")
        running.communicate()
    assert told == "   compile:a:cpu:int8  compile  25% done, about 10 min left\n"
