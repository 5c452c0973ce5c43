"""modelmake removes or overwrites only what it wrote."""

import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from buildsys.build.ownership import OwnFiles
from buildsys.project.layout import open_ledger
from cache.memo import DigestMemo
from tests import servers
from tests.project import chain, wrapped
from tests.released import released
from toolchains.envs import install
from toolchains.envs.pins import Pins
from toolchains.errors import ToolFailure

LONG_AGO = time.time() - 90 * 86400


def everything_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


@pytest.mark.parametrize("source", ["build/a/model.txt", "build/a/cpu-int8/model.txt"])
def test_a_source_in_the_recipes_own_build_folder_survives(project, source):
    project.write(source, "the only copy")
    project.recipe(wrapped().replace("model.txt", source))
    project.doit()
    assert project.result() == "the only copy"
    project.doit("clean")
    assert everything_in(project / "build") == [source.removeprefix("build/")]


@pytest.mark.parametrize("link", ["build", "build/a", "build/a/cpu-int8"])
def test_a_link_is_built_through_and_stays_with_what_was_behind_it(project, tmp_path, link):
    (tmp_path / "elsewhere").mkdir()
    (project / link).parent.mkdir(parents=True, exist_ok=True)
    (project / link).symlink_to(tmp_path / "elsewhere")
    planted = [project / "build" / name for name in ("a/notes.txt", "a/cpu-int8/notes.txt", "a/cpu-int8/old/a.txt")]
    for path in planted:
        project.write(path, "mine")
    project.recipe(wrapped())
    for words in (["clean"], [], ["clean"]):
        project.doit(*words)
        assert (project / link).is_symlink() and [path.read_text() for path in planted] == ["mine"] * 3
    assert not (project / "build/a/cpu-int8/manifest.json").exists()


def test_cleaning_a_project_that_was_never_built_removes_nothing(project):
    planted = ["a/samples/1.png", "lib/package/module.py", "report.html"]
    for name in planted:
        project.write(f"build/{name}", "mine")
    project.recipe(wrapped())
    assert project.doit("clean") == ""
    assert everything_in(project / "build") == planted


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("a/cpu-int8/a.txt", "a"),
        ("a/cpu-int8/manifest.json", "a"),
        ("a/cpu-int8/compile.log/inner", "a"),
        ("summary.md", "a"),
        ("packages/a-cpu-int8.tar.gz", "package"),
        ("report.html", "report"),
    ],
)
def test_a_users_file_with_a_name_that_we_need_is_an_error(project, name, task):
    project.write(f"build/{name}", "weights\n")  # the deliverable's very bytes
    project.recipe(wrapped())
    for _ in range(2):
        process = project.start(task)
        assert f"build/{name.removesuffix('/inner')} is in the way" in process.communicate()[0] and process.returncode
    project.doit("clean")
    assert (project / "build" / name).read_text() == "weights\n"


def test_that_is_so_after_the_user_has_removed_our_folder_by_hand(project):
    project.recipe(wrapped())
    project.doit()
    shutil.rmtree(project / "build")
    project.write("build/a/cpu-int8/a.txt", "mine")
    assert "is in the way" in project.doit(status=3)
    assert project.result() == "mine"


def test_an_edited_output_is_restored_and_the_edit_is_kept(project):
    project.recipe(wrapped())
    project.doit()
    project.write("build/a/cpu-int8/a.txt", "patched")
    assert project.ran() == [] and project.result() == "weights\n"
    assert [path.read_text() for path in (project / ".modelmake/edited").glob("*/a.txt")] == ["patched"]


def test_a_users_copy_of_our_outputs_is_the_users(project):
    project.recipe(wrapped())
    project.doit("package")
    for ours, theirs in {"a": "before", "a/cpu-int8": "a/old-int8"}.items():
        shutil.copytree(project / "build" / ours, project / "build" / theirs)
    shutil.copy(project / "build/packages/a-cpu-int8.tar.gz", project / "build/packages/v1-cpu-int8.tar.gz")
    copies = [name for name in everything_in(project / "build") if name.startswith(("before", "a/old", "packages/v1"))]
    project.doit()
    project.doit("clean")
    assert everything_in(project / "build") == copies


@pytest.mark.parametrize("forgotten", [False, True])
def test_so_is_a_backup_beside_them(built, forgotten):
    backups = {"exported.onnx": "exported.bak", "imx93-int8/digits.tflite": "imx93-int8/digits.old"}
    backups |= {"imx93-int8/compile.log": "imx93-int8/compile-before.log"}
    for ours, theirs in backups.items():
        shutil.copy(built / "build/digits" / ours, built / "build/digits" / theirs)
    if forgotten:
        shutil.rmtree(built / ".modelmake")
    for words in ([], ["clean"], ["clean"]):
        built.doit(*words)
    assert sorted(everything_in(built / "build/digits")) == sorted(backups.values())


def test_a_half_built_folder_is_known_without_the_cache_too(project):
    project.recipe(chain(last="date +%N"))
    project.doit("compile")
    shutil.rmtree(project / ".modelmake")
    shutil.rmtree(project.store)
    first = project.result()
    project.doit()
    assert first in [each.read_text() for each in project.root.glob(".modelmake/edited/*/*")]


@pytest.mark.parametrize("task", ["validate", "compile"])
def test_without_the_projects_memory_our_files_are_still_known(built, task):
    built.doit("clean")
    built.doit(task)
    shutil.rmtree(built / ".modelmake")
    built.append('[compiler]\noptimise = "Size"')
    built.doit()
    shutil.rmtree(built / ".modelmake")
    built.doit("clean")
    assert not (built / "build").exists()


@pytest.mark.parametrize("forgotten", [False, True])
def test_what_the_released_version_wrote_is_still_cleaned_up(project, tmp_path, forgotten):
    remote = servers.Folder(tmp_path / "remote")
    for name in "ab":
        project.recipe(chain(), name)
    project.doit("package", "report", env=released(tmp_path / "released") | remote.env(push=True))
    if forgotten:
        shutil.rmtree(project / ".modelmake")
    (project / "recipes/b.toml").unlink()
    project.doit("clean")
    assert not (project / "build").exists()
    for where in ([], ["--remote"]):
        assert "3 entries and" in project.modelmake("cache", "verify", *where, env=remote.env())
        assert "removed 3 entries" in project.modelmake("cache", "gc", "--max-size", "0", *where, env=remote.env())
    assert everything_in(project.store / "locks") == everything_in(project.store / "blobs") == []


def test_runs_at_once_never_take_each_others_files_for_the_users(tmp_path):
    def churn(number):
        own = OwnFiles(tmp_path, DigestMemo(open_ledger(tmp_path)))
        for _ in range(150):
            own.require("build/a/cpu-int8", ["a.bin"])
            own.write("build/a/cpu-int8", {"a.bin": bytes([number])})
            own.remove("build/a/cpu-int8")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(churn, range(3)))
    assert everything_in(tmp_path / "build") == []


def test_an_environment_is_not_installed_over_a_users_folder(tmp_path):
    (tmp_path / "tool-0123456789abcdef").mkdir()
    (tmp_path / "tool-0123456789abcdef/notes").write_text("mine")
    with pytest.raises(ToolFailure, match="is in the way"):
        install.install(tmp_path / "tool-0123456789abcdef", Pins("3.12", ()), lambda path: open(path, "w"))  # noqa: SIM115
    assert (tmp_path / "tool-0123456789abcdef/notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"*.pyc", b"*.pyc\n/build/\n.modelmake/\n"),
        (b"build\r\n", b"build\r\n.modelmake/\r\n"),
        (b"/build/\n.modelmake\n", b"/build/\n.modelmake\n"),
    ],
)
def test_init_adds_its_folders_to_an_existing_gitignore(project, before, after):
    project.write(".gitignore", before)
    project.modelmake("init")
    assert (project / ".gitignore").read_bytes() == after


FOLDERS = {
    "project": ["", "recipes", "build", "build/a", "build/a/cpu-int8", "build/b", "build/lib", "build/packages"],
    "store": ["", "tmp", "tmp/jobs", "tmp/0123456789abcdef", "locks", "blobs", "blobs/ab", "entries"],
    "envs": ["", "venv", ".leases/mine", ".removed-by-hand", "pythons"],
    "remote": ["", "tmp", "tmp/jobs", "blobs/ab", "entries", "locks"],
}
NAMES = ["notes.txt", "model.onnx", "train.log", ".tmp-draft", "0123456789abcdef0123456789abcdef", "v1.tar.gz"]
COMMANDS = [
    *("doit", "doit", "doit -a", "doit package report", "doit compile", "doit clean", "doit clean a", "doit forget"),
    *(f"modelmake cache {verb}" for verb in ("verify", "verify --remote", "push --all", "pull")),
    *(f"modelmake cache gc {flags}" for flags in ("--max-size 0", "--max-age 0 --remote", "--max-age 0 --envs")),
]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(1, 6))])
def test_planted_files_survive_any_sequence_of_commands(project, tmp_path, seed):
    chance, planted = random.Random(seed), {}
    env = servers.Folder(tmp_path / "remote").env(push=True) | {"MODELMAKE_ENVS_DIR": str(tmp_path / "envs")}
    places = [Path(tmp_path, top, folder) for top, folders in FOLDERS.items() for folder in folders]

    def plant(folders):
        for path in (folder / chance.choice(NAMES) for folder in folders):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(planted.setdefault(path, chance.randbytes(20)))
            os.utime(path, (LONG_AGO, LONG_AGO))

    def install_a_tool():
        (tmp_path / "envs/tool-0123456789abcdef").mkdir(exist_ok=True)
        (tmp_path / "envs/tool-0123456789abcdef/pins.txt").touch()

    changes = [
        lambda: project.write("model.txt", str(chance.random())),
        lambda: project.recipe(chain(), "b"),
        lambda: project.recipe(wrapped(script="exit 1"), "b"),
        lambda: (project / "recipes/b.toml").unlink(missing_ok=True),
        lambda: shutil.rmtree(project / ".modelmake", ignore_errors=True),
        lambda: plant(chance.sample(places, 5)),
        install_a_tool,
    ]
    plant(places)
    project.recipe(chain())
    for command in [*chance.sample(COMMANDS, len(COMMANDS)), "doit clean"]:
        chance.choice(changes)()
        program, *arguments = command.split()
        printed = project.start(*arguments, program=program, env=env).communicate()[0]
        assert "Traceback" not in printed and "in the way" not in printed, printed
        assert {path: path.is_file() and path.read_bytes() for path in planted} == planted, command
    assert {project / "build" / name for name in everything_in(project / "build")} <= planted.keys()
