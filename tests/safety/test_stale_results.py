"""No result passes for bytes that it was not made from."""

import json
import random
import shutil

import pytest

from tests import servers
from tests.project import chain, warnings_in, wrapped


def reading(project, name):
    """Its deliverable is its name, the model and every sample. First it runs any script `meddle-NAME`."""
    meddle = project / f"meddle-{name}"
    export = ["sh", "-c", f"[ ! -e {meddle} ] || (cd {project.root} && sh {meddle}); cp {{input}} {{output}}"]
    return f"""
        targets = "cpu"
        source.path = "{name}.txt"
        calibration.files = "data"
        validate.files = "data"
        export = {{ driver = "command", run = {json.dumps(export)}, tool = "sh" }}
        converter.driver = "none"
        compiler.driver = "command"
        compiler.run = ["sh", "-c", "cat {{input}} {{calibration}}/* > {{output}}"]
        compiler.tool = "cat"
    """


def samples(project):
    return "".join(path.read_text() for path in sorted((project / "data").iterdir()))


@pytest.fixture
def sharing(project):
    for name in "ab":
        project.write(f"{name}.txt", name)
        project.write(f"data/{name}.bin", "0")
        project.recipe(reading(project, name), name)
    return project


def test_a_shared_sample_edited_after_one_recipe_has_finished_rebuilds_that_recipe(sharing):
    sharing.write("meddle-b", "printf 1 > data/a.bin")
    sharing.doit("-n", "1", "a", "b")
    assert (sharing.result("a"), sharing.result("b")) == ("a00", "b10")
    assert sharing.ran() == ["compile/compile"]
    assert sharing.result("a") == "a10"


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(3))
def test_after_any_history_with_edits_in_mid_run_the_next_run_is_right(sharing, seed):
    chance = random.Random(seed)
    for step in range(8):
        edit = chance.choice([f"printf {step} > data/{name}.bin" for name in "aabc"] + ["rm -f data/c.bin"])
        meddler, order = chance.choice("ab"), chance.sample("ab", 2)
        sharing.write(f"meddle-{meddler}", edit)
        for name in chance.choice([meddler, "ab", "ab"]):  # so that its export runs
            sharing.write(f"{name}.txt", f"{name}{step}")
        sharing.start("-n", chance.choice("112"), *order).communicate()  # a sample that vanishes may fail it
        (sharing / f"meddle-{meddler}").unlink()
        sharing.doit()
        for name in "ab":
            assert sharing.result(name) == (sharing / f"{name}.txt").read_text() + samples(sharing), (step, edit)


@pytest.fixture
def replaced(project, remote):
    """A teammate who has fetched "a" and "b", after which CI has replaced the result of "a"."""
    project.recipe(chain(last="date +%N"))
    project.recipe(chain().replace("model.txt", "other.txt"), "b")
    project.write("other.txt", "other\n")
    project.doit(env=remote.env(push=True))
    teammate = project.clone("teammate")
    for _ in range(2):
        teammate.doit(env=remote.env())
    project.doit("-a", env=remote.env(push=True))
    assert teammate.result() != project.result()
    return teammate


def test_a_replaced_result_arrives_with_the_next_run_that_asks_the_remote_anything(project, replaced, remote):
    replaced.write("other.txt", "edited\n")
    printed = replaced.doit(env=remote.env())
    assert "compile:a:cpu:int8  fetched <- its result was replaced in the remote" in printed
    assert replaced.result() == project.result() and warnings_in(printed) == []
    assert {each["task"].split(":")[1] for each in replaced.actions() if each["outcome"] == "ran"} == {"b"}


@pytest.mark.parametrize("remote", ["folder"], indirect=True)
def test_a_package_never_holds_the_replaced_result(project, replaced, remote):
    replaced.doit("package", env=remote.env())
    assert replaced.result() == project.result()


@pytest.mark.parametrize("remote", ["folder"], indirect=True)
def test_another_project_on_that_local_cache_gets_it_too(project, replaced, remote):
    other = replaced.clone("other")
    other.store = replaced.store
    assert other.ran(env=remote.env()) == []
    assert other.result() == project.result()


@pytest.mark.parametrize("remote", ["folder"], indirect=True)
def test_pull_finds_it_without_the_remotes_list_and_keeps_the_rest_of_the_cache(project, replaced, remote):
    for path in remote.root.glob("*.json"):
        path.unlink()
    assert replaced.modelmake("cache", "pull", env=remote.env()).startswith("compile:a:cpu:int8\n")
    replaced.doit(env=remote.env())
    assert [each["name"] for each in replaced.actions() if each["outcome"] != "cached"] == ["compile"]
    assert replaced.result() == project.result()
    assert "no other result" in replaced.modelmake("cache", "pull", env=remote.env())


def test_a_result_that_comes_back_is_no_longer_withdrawn(project, tmp_path):
    remote = servers.Folder(tmp_path / "remote")
    project.recipe(chain(last=f"cat {tmp_path}/version"))
    for version in "121":
        (tmp_path / "version").write_text(version)
        project.doit("-a", env=remote.env(push=True))
    assert len(json.loads(next(remote.root.glob("*.json")).read_text())) == 1
    assert project.clone("teammate").ran(env=remote.env()) == []


@pytest.mark.parametrize("forgotten", [False, True])
def test_a_deleted_recipes_results_go_with_the_next_run(project, forgotten):
    for name in "ab":
        project.recipe(wrapped(), name)
    project.doit("package", "report")
    project.doit()
    project.write("build/b/notes.txt", "mine")
    (project / "recipes/b.toml").unlink()
    if forgotten:
        shutil.rmtree(project / ".modelmake")
    assert "removed build/b/cpu-int8: there is no such recipe now" in project.doit()
    assert (project.files("b"), project.files("packages")) == (["notes.txt"], ["a-cpu-int8.tar.gz"] * (not forgotten))
    assert not (project / "build/report.html").exists()

    (project / "recipes/a.toml").unlink()
    project.doit(status=3)
    assert not (project / "build/a").exists()


def test_so_do_those_of_a_variant_that_its_recipe_has_lost(project):
    project.recipe(f'precision = ["int8", "fp32"]\n{wrapped()}')
    project.recipe(wrapped(), "b")
    project.doit("package")
    project.doit()
    project.edit(', "fp32"', "", "recipes/a.toml")
    project.doit()
    assert (project.files("a"), project.files("packages")) == (["cpu-int8"], ["a-cpu-int8.tar.gz", "b-cpu-int8.tar.gz"])


def test_a_deleted_recipes_deliverable_stays_while_another_starts_from_it(project):
    project.recipe(wrapped())
    project.doit()
    project.recipe(wrapped().replace("model.txt", "build/a/cpu-int8/a.txt"), "b")
    (project / "recipes/a.toml").unlink()
    project.doit()
    assert project.files("a/cpu-int8") == ["a.txt"] and project.result("b") == "weights\n"
