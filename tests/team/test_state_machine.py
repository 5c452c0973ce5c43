"""Whatever has happened before, an incremental build equals a clean one."""

import io
import json
import os
import shutil
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from buildsys.build.builder import Builder
from buildsys.build.stages import tasks_of
from buildsys.console.terminal import Terminal
from buildsys.execute import keys
from buildsys.project import plan
from buildsys.project.problems import Problems
from cache import upkeep

pytestmark = pytest.mark.heavy

START = {"model.txt": "0", "data/a.txt": "0", "data/b.txt": "0", "option": "0", "tool": "0"}
picks = st.integers(0, 30)


def write_project(root, name, state, remote=""):
    shutil.rmtree(root / "recipes", ignore_errors=True)
    converter = ["sh", "-c", "cat {input} {calibration}/* > {output}"]
    # The tool's version stands for what is outside the key's other parts, as a real tool's behaviour does.
    compiler = ["sh", "-c", f'(cat {{input}}; echo {state["option"]} "$VERSION") > {{output}}']
    files = {path: text for path, text in state.items() if "." in path} | {
        "modelmake.toml": f'[cache]\ndir = "store"\nremote = "{remote}"',
        f"recipes/{name}.toml": f"""
            targets = "cpu"
            source.path = "model.txt"
            calibration.files = "data"
            export.driver = "none"
            converter = {{ driver = "command", run = {json.dumps(converter)}, tool = "cat" }}
            [compiler]
            driver = "command"
            run = {json.dumps(compiler)}
            tool = "{state["tool"]}"
            env = ["VERSION"]
        """,
    }
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        before = (root / path).stat() if (root / path).exists() else None
        if not before or (root / path).read_text() != text:
            (root / path).write_text(text)
            if before:  # the edit that is hardest to see: the same size, and the same mtime
                os.utime(root / path, ns=(before.st_atime_ns, before.st_mtime_ns))


def build(root, name, state):
    os.environ["VERSION"] = state["tool"]
    loaded = plan.load(root, problems := Problems())
    problems.raise_any()
    builder = Builder(loaded, Terminal(io.StringIO(), io.StringIO()))
    for task in tasks_of(loaded).values():
        assert not builder.stale(task) or builder.build(task) is None
    builder.close()
    folder = root / "build" / name / "cpu-int8"
    manifest = json.loads((folder / "manifest.json").read_text())
    return (folder / manifest["artifact"]).read_text(), (folder / "quantized.txt").read_text(), manifest["digest"]


@cache
def clean_build(state):
    with tempfile.TemporaryDirectory() as name:
        write_project(Path(name), "fresh", dict(state))
        return build(Path(name), "fresh", dict(state))


class Team(RuleBasedStateMachine):
    """Two clones with a cache each, and a remote between them."""

    def __init__(self):
        super().__init__()
        self.top = Path(tempfile.mkdtemp())
        self.root, self.name, self.history = self.top / "one", "a", [START]
        self.build()

    def teardown(self):
        try:
            self.build()
        finally:
            shutil.rmtree(self.top)

    def _pick(self, pattern, pick):
        found = sorted(path for path in self.top.glob(pattern) if path.is_file())
        return found[pick % len(found) :][:3] if found else []

    @rule()
    def build(self):
        state = self.history[-1]
        write_project(self.root, self.name, state, self.top / "remote")
        assert build(self.root, self.name, state) == clean_build(tuple(state.items())), "not a clean build's result"

    @rule(what=st.sampled_from(list(START)), value=st.sampled_from("12"))
    def edit(self, what, value):
        self.history.append(self.history[-1] | {what: value})
        self.build()

    @rule(pick=picks)
    def revert(self, pick):
        self.history.append(self.history[pick % len(self.history)])

    @rule()
    def touch(self):
        for path in self.root.rglob("*"):
            os.utime(path)

    @rule(name=st.sampled_from("ab"))
    def rename(self, name):
        self.name = name

    @rule(pick=picks, overwrite=st.booleans())
    def lose_outputs(self, pick, overwrite):
        for path in self._pick(f"{self.root.name}/build/**/*", pick):
            path.write_text("junk") if overwrite else path.unlink()

    @rule(where=st.sampled_from(["remote/[be]*/*/*", "*/store/[be]*/*/*"]), pick=picks, delete=st.booleans())
    def damage_a_cache(self, where, pick, delete):
        for path in self._pick(where, pick):
            path.unlink() if delete else path.write_bytes(path.read_bytes()[::-1])

    @rule(where=st.sampled_from(["remote", "one/store", "two/store"]), size=st.sampled_from([0, 1500]))
    def gc(self, where, size):
        upkeep.collect(upkeep.StoreView.at(self.top / where), size, None, time.time)

    @rule()
    def switch_clone(self):
        self.root = self.top / ("two" if self.root.name == "one" else "one")


@pytest.fixture
def explore(monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE_PUSH", "1")
    monkeypatch.setenv("VERSION", "")
    clean_build.cache_clear()
    chosen = settings(
        max_examples=25,
        stateful_step_count=20,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    return lambda: run_state_machine_as_test(seed(0)(Team), settings=chosen)


def test_an_incremental_build_always_equals_a_clean_one(explore):
    explore()


@pytest.mark.parametrize("part", ["tool", "options", "inputs"])
def test_a_key_that_lacks_one_part_is_caught(explore, monkeypatch, part):
    whole = keys.KeyParts.key.func
    monkeypatch.setattr(keys.KeyParts, "key", property(lambda facts: whole(replace(facts, **{part: {}}))))
    with pytest.raises(AssertionError, match="not a clean build's result"):
        explore()
