"""Kills at random moments, and builds beside each other and beside clean-up."""

import random
import shutil
import time

import pytest

from cache import upkeep
from cache.backends.folder import FolderBackend
from cache.store import Store
from tests import servers
from tests.cache.entries import entry_of
from tests.project import CHAIN_RESULT, chain, wait_for, warnings_in

NAMES = "abcd"
ACTIONS = 3 * len(NAMES)


@pytest.fixture
def twelve_steps(project):
    for name in NAMES:
        project.recipe(chain().replace("sh 1", f"sh {name}"), name)
    return project


def is_right(project):
    return all(project.result(name) == CHAIN_RESULT for name in NAMES)


def kill_at(process, reached, chance):
    """A random moment after some progress, since the start of a process is idle and its speed varies."""
    while process.poll() is None and not reached():
        time.sleep(0.001)
    time.sleep(chance.uniform(0, 0.01))
    process.kill()
    process.communicate()
    return process.returncode == -9


def entries(folder):
    return len(list(folder.glob("entries/*/*")))


def assert_whole(view):
    assert upkeep.verify(view)[1] == upkeep.Totals(0, 0, 0)


@pytest.mark.heavy
def test_a_killed_build_is_finished_by_the_next_which_redoes_nothing(twelve_steps, tmp_path):
    chance, kills = random.Random(1), 0
    while kills < 20:
        clone = twelve_steps.clone(f"clone-{chance.random()}")
        remote, goal = servers.Folder(clone.store.parent / "remote"), chance.randrange(1, ACTIONS)
        kills += kill_at(clone.start(env=remote.env(push=True)), lambda: entries(clone.store) >= goal, chance)  # noqa: B023
        finished = entries(clone.store)
        assert warnings_in(clone.doit(env=remote.env(push=True))) == []
        assert sum(each["outcome"] == "ran" for each in clone.actions()) == ACTIONS - finished
        assert is_right(clone)
        assert (entries(remote.root), list(clone.store.glob("tmp/*/"))) == (ACTIONS, [])
        assert_whole(upkeep.StoreView(FolderBackend(remote.root)))


@pytest.mark.heavy
def test_a_killed_push_leaves_whole_entries_and_is_finished_by_the_next(twelve_steps, s3):
    twelve_steps.doit()
    chance, kills = random.Random(2), 0
    while kills < 15:
        remote, goal = servers.Bucket(s3.port, f"{s3.prefix}-{chance.random()}"), chance.randrange(1, ACTIONS - 2)
        push = twelve_steps.start("cache", "push", program="modelmake", env=remote.env(push=True))
        kills += kill_at(push, lambda: len(remote.paths("entries")) >= goal, chance)  # noqa: B023
        twelve_steps.modelmake("cache", "push", env=remote.env(push=True))
        clone = twelve_steps.clone(remote.prefix)
        assert clone.ran(env=remote.env()) == []
        assert is_right(clone)


@pytest.mark.heavy
def test_a_killed_gc_leaves_no_entry_without_its_blobs(twelve_steps):
    twelve_steps.doit()
    store = Store(twelve_steps.store)
    for number in range(300):
        store.put(entry_of(store, b"%d" % number, key=f"{number:032}"))
    store.close()
    chance, kills = random.Random(3), 0
    while kills < 15:
        clone, goal = twelve_steps.clone(f"clone-{chance.random()}"), chance.randrange(50, 600)
        shutil.copytree(twelve_steps.store, clone.store)
        gc = clone.start("cache", "gc", "--max-size", "0", program="modelmake")
        kills += kill_at(gc, lambda: len(list(clone.store.glob("[be]*/*/*"))) <= goal, chance)  # noqa: B023
        assert_whole(upkeep.StoreView(FolderBackend(clone.store)))
        assert warnings_in(clone.doit()) == []
        assert is_right(clone)


@pytest.mark.parametrize("projects", [1, 4])
@pytest.mark.heavy
def test_four_builds_at_once_run_each_action_once(twelve_steps, tmp_path, projects):
    clones = [twelve_steps.clone(f"clone-{number}") for number in range(projects)]
    for clone in clones:
        clone.store = twelve_steps.store
    builds = [clones[number % projects].start(env={"LOG": str(tmp_path / "runs")}) for number in range(4)]
    printed = [build.communicate()[0] for build in builds]
    assert [build.returncode for build in builds] == [0] * 4, printed
    assert len((tmp_path / "runs").read_text().split()) == ACTIONS
    assert all(map(is_right, clones))


def test_a_build_loses_nothing_to_a_gc_that_keeps_nothing(twelve_steps, tmp_path):
    build = twelve_steps.start(env={"LOG": str(tmp_path / "runs")})
    while build.poll() is None:
        upkeep.collect(upkeep.StoreView.at(twelve_steps.store), 0, None, time.time)
    printed = build.communicate()[0]
    assert (build.returncode, warnings_in(printed)) == (0, []), printed
    assert len((tmp_path / "runs").read_text().split()) == ACTIONS
    assert is_right(twelve_steps)
    assert "kept 0 entries and 0 blobs" in twelve_steps.modelmake("cache", "gc", "--max-size", "0")
    assert list(twelve_steps.store.glob("locks/*")) == []


def test_a_build_survives_its_cache_being_deleted_under_a_running_tool(project, tmp_path):
    started, go = tmp_path / "started", tmp_path / "go"
    project.recipe(chain(last=f'touch {started}; until [ -e {go} ]; do sleep 0.02; done; cat "$1"'))
    build = project.start()
    wait_for(started.exists)
    shutil.rmtree(project.store)
    go.touch()
    printed = build.communicate()[0]
    assert (build.returncode, project.result()) == (0, CHAIN_RESULT), printed
