"""modelmake.lock"""

import json
import os
import shutil

import pytest
import tomli

from tests import servers
from tests.project import warnings_in, wrapped

NO_SDK = {"MODELMAKE_SDK_ACME": "/nowhere"}


@pytest.fixture
def sdk(project, tmp_path):
    folder = tmp_path / "sdk"
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/acme-cc").write_text('#!/bin/sh\ncat "$1" "$MODELMAKE_SDK/.version" > "$2"\n')
    (folder / "bin/acme-cc").chmod(0o755)
    (folder / ".version").write_text("1")
    (folder / "dangling").symlink_to("gone")
    project.write("modelmake.toml", f'[sdk.acme]\npath = "{folder}"')
    project.recipe(wrapped(script='acme-cc "$1" "$2"', extra='sdk = "acme"'))
    return folder


def locked(project):
    return tomli.loads((project / "modelmake.lock").read_text())


def test_a_teammate_with_no_sdk_gets_hits_and_a_miss_stops_only_its_variant(project, sdk, tmp_path):
    remote = servers.Folder(tmp_path / "remote")
    assert "added acme to modelmake.lock" in project.doit(env=remote.env(push=True))
    assert str(tmp_path) not in (project / "modelmake.lock").read_text()
    clone = project.clone("clone")
    assert clone.ran(env=remote.env() | NO_SDK) == []
    assert clone.result() == "weights\n1"

    clone.write("model.txt", "new\n")
    clone.recipe(wrapped(), "b")
    printed = clone.doit(env=remote.env() | NO_SDK, status=3)
    assert 'the SDK "acme" is not installed in /nowhere, and its tool has to run' in printed
    assert clone.manifest("b/cpu-int8")["passed"]


def test_a_machine_with_no_sdk_skips_the_recipe_until_it_has_one_or_the_lock_changes(project, sdk):
    project.doit()
    project.write("modelmake.toml", "")
    project.append('import atexit, sys; atexit.register(lambda: print("pydantic" in sys.modules))', "dodo.py")
    assert [project.doit().split()[-1] for _ in range(2)] == ["True", "False"]
    (sdk / ".version").write_text("2")
    assert "but modelmake.lock has" in project.doit(env={"MODELMAKE_SDK_ACME": str(sdk)}, status=3)
    project.doit()
    project.edit(locked(project)["sdk"]["acme"]["digest"], "0" * 32, "modelmake.lock")
    assert "its tool has to run" in project.doit(status=3)


def test_an_sdk_is_the_same_wherever_it_is_installed(project, sdk):
    project.doit()
    moved = sdk.rename(sdk.with_name("else where"))
    (moved / "__pycache__").mkdir()
    (moved / "__pycache__/x.pyc").touch()
    assert project.ran(env={"MODELMAKE_SDK_ACME": str(moved)}) == []


def test_an_sdk_that_differs_is_an_error_naming_both_until_it_is_accepted(project, sdk):
    project.doit()
    old = locked(project)["sdk"]["acme"]["digest"]
    (sdk / ".version").write_text("2")
    printed = project.doit(status=3)
    assert locked(project)["sdk"]["acme"]["digest"] == old

    assert f"acme: {old} (2 files) -> " in project.modelmake("lock")
    assert old in printed
    assert locked(project)["sdk"]["acme"]["digest"] in printed
    assert project.ran() == ["compile/compile"]
    assert project.reason("compile").startswith(f"tool: the SDK {old[:8]} -> ")
    assert project.result() == "weights\n2"


def test_neither_ci_nor_a_question_writes_the_lock(project, sdk):
    project.doit("list", "--all", "--status")
    (warning,) = warnings_in(project.doit(env={"CI": "true"}))
    assert "modelmake.lock lacks acme" in warning
    assert not (project / "modelmake.lock").exists()


def test_locking_is_sorted_and_keeps_what_it_cannot_check(project, sdk):
    others = {"sdk": {"zeta": {"digest": "z"}}, "hub": {"timm/resnet18": {"revision": "abc"}}}
    project.write("modelmake.lock", 'format = 1\nsdk.zeta.digest = "z"\nhub."timm/resnet18".revision = "abc"\n')
    assert "zeta: not installed here; kept z" in project.modelmake("lock")
    text = (project / "modelmake.lock").read_text()
    assert [line for line in text.splitlines() if line.startswith("[")] == [
        '[hub."timm/resnet18"]',
        "[sdk.acme]",
        "[sdk.zeta]",
    ]
    assert (locked(project)["hub"], locked(project)["sdk"]["zeta"]) == (others["hub"], others["sdk"]["zeta"])


def test_an_sdk_that_writes_into_itself_stores_nothing_until_that_is_ignored(project, sdk):
    project.recipe(wrapped(script='date +%N > {sdk}/last.log; cp "$1" "$2"', extra='sdk = "acme"'))
    assert "changed during the build" in project.doit(status=3)
    assert not list(project.store.glob("entries/*/*"))
    project.append('ignore = "*.log"', "modelmake.toml")
    assert project.ran() == ["compile/compile"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format = 2", "a later modelmake wrote this"),
        ("", "it lacks format = 1"),
        ("format = 1\n<<<<<<< HEAD\n", "finish the merge"),
        ("format = 1\n[sdk.acme]\nfiles = 2", '"acme" is not a locked entry'),
    ],
)
def test_a_lock_that_cannot_be_used_is_explained_and_left_alone(project, sdk, text, cause):
    project.write("modelmake.lock", text)
    assert cause in project.doit(status=3)
    assert cause in project.modelmake("lock", status=3)
    assert (project / "modelmake.lock").read_text() == text


def test_a_hosts_namesake_of_the_sdks_program_is_not_run_in_its_place(project, sdk, tmp_path):
    (sdk / "bin").rename(sdk / "x86_64")
    shutil.copytree(sdk / "x86_64", tmp_path / "host")
    project.recipe(
        wrapped(extra='sdk = "acme"').replace(json.dumps(["sh", "-c", 'cp "$1" "$2"', "sh"])[:-1], '["acme-cc"')
    )
    printed = project.doit(env={"PATH": f"{tmp_path}/host:{os.environ['PATH']}"}, status=3)
    assert 'Fix: run "{sdk}/x86_64/acme-cc"' in printed


def test_a_lost_log_does_not_cost_a_teammate_the_deliverable(project, sdk, tmp_path):
    remote = servers.Folder(tmp_path / "remote")
    project.doit(env=remote.env(push=True))
    remote.write(next(path for path, content in remote.files("blobs").items() if content.startswith(b"# {")), None)
    clone = project.clone("clone")
    assert [len(warnings_in(clone.doit(env=remote.env() | NO_SDK))) for _ in range(2)] == [1, 0]
    assert clone.result() == project.result()
