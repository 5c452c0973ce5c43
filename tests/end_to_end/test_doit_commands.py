import json
import os
import pty
from contextlib import suppress

import pytest

from tests.project import wrapped


@pytest.fixture
def three(project):
    for name in ("cat", "cow"):
        project.recipe(wrapped(script=f'echo {name} > "$2"'), name)
    project.recipe("manual = true\n" + wrapped(), "crow")
    return project


def built_recipes(project):
    return sorted(path.name for path in (project / "build").glob("*") if path.is_dir())


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ((), ["cat", "cow"]),
        (("-n", "2"), ["cat", "cow"]),
        (("-n", "2", "-P", "process"), ["cat", "cow"]),
        (("compile",), ["cat", "cow"]),
        (("compile:c*w*",), ["cow"]),
        (("crow",), ["crow"]),
        (("compile:crow:cpu:int8", "cat"), ["cat", "crow"]),
    ],
)
def test_manual_recipes_are_built_only_when_named(three, words, expected):
    three.doit(*words)
    assert built_recipes(three) == expected


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["compile:dog*"], "matches no task"),
        (["compile:crow*"], "only manual recipes"),
        (["cats"], 'Did you mean "cat"?'),
        (["info", "cats"], 'Did you mean "cat"?'),
        (["target=cpu"], "for a variable"),
        (["ignore", "validate:cat:cpu:int8"], "would pass unvalidated"),
    ],
)
def test_words_that_would_do_the_wrong_thing_are_refused(three, words, cause):
    assert cause in three.doit(*words, status=3)
    assert built_recipes(three) == []


def statuses(project):
    lines = project.doit("list", "--all", "--status", "--quiet").splitlines()
    return {name: status for status, name in map(str.split, lines) if not name.startswith(("package", "device"))}


def test_list_and_info_are_truthful_below_a_stale_task_and_for_groups(three):
    three.doit()
    assert {name for name, status in statuses(three).items() if status != "U"} == {
        *("report", "crow", "export:crow"),
        *(f"{stage}:crow:cpu:int8" for stage in ("quantize", "compile", "validate")),
    }
    assert "up-to-date" in three.doit("info", "cat")
    three.edit("echo cat", "echo kitten", "recipes/cat.toml")
    found = statuses(three)
    assert [found[name] for name in ("quantize", "compile", "validate:cat:cpu:int8", "cat", "cow")] == list("URRRU")
    assert "after compile: compiler: run" in three.doit("info", "validate:cat:cpu:int8", status=1)


def test_a_stage_alone_leaves_no_manifest_of_an_older_result(three):
    three.doit("cat")
    three.edit("echo cat", "echo kitten", "recipes/cat.toml")
    assert "not validated" in three.doit("compile")
    assert "manifest.json" not in three.files("cat/cpu-int8")


def test_clean_removes_outputs_and_keeps_the_cache(three):
    three.doit()
    three.doit("clean", "--dry-run")
    assert three.doit("clean", "cow") == "removing build/cow\n"
    assert built_recipes(three) == ["cat"]
    three.doit("clean")
    assert not (three / "build").exists()
    assert three.ran() == []


def test_forget_restores_from_the_cache(three):
    three.doit()
    three.doit("forget")
    assert statuses(three)["cat"] == "R"
    assert three.ran() == []


def test_users_may_add_tasks_and_replace_the_config(project):
    project.recipe(wrapped().replace("model.txt", "trained.txt"))
    project.write(
        "dodo.py",
        """
        from buildsys.dodo import *
        DOIT_CONFIG = {"verbosity": 2}
        def task_train():
            return {"actions": ["cp model.txt trained.txt"], "file_dep": ["model.txt"], "targets": ["trained.txt"]}
        def task_ship():
            return {"actions": ["cat build/a/cpu-int8/a.txt"], "task_dep": ["a"]}
        """,
    )
    assert "weights" in project.doit("train", "ship")
    assert "-- train" in project.doit("train")
    assert "weights" not in project.doit()


def test_another_reporter_keeps_the_standard_output_to_itself(three, tmp_path):
    with (tmp_path / "errors").open("w") as errors:
        report = json.loads(three.doit("-r", "json", stderr=errors))
    assert {task["result"] for task in report["tasks"]} <= {"success", "up-to-date"}
    assert len(three.actions()) == 2


def test_plain_output_has_no_escape_codes_even_from_a_tool(project):
    project.recipe(wrapped(script=r"printf '\033[31mred\033]0;title\007 [bold]\n'; exit 1"))
    printed = project.doit(status=2)
    assert "\x1b" not in printed
    assert "[bold]" in printed


def test_a_terminal_shows_live_progress_and_the_closing_table(project):
    project.recipe(wrapped(script='sleep 0.5; cp "$1" "$2"'))
    ours, theirs = pty.openpty()
    build = project.start(stdout=theirs, stderr=theirs, env={"TERM": "xterm", "CI": ""})
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert build.wait() == 0
    assert b"0:00:00" in shown
    assert shown.rindex(b"\x1b[?25h") < shown.index(b"build/a/cpu-int8/a.txt")  # the cursor is back


def test_a_doit_project_that_is_not_ours_runs_as_it_would_without_modelmake(project):
    project.write("cache.py", 'GREETING = "echo hello > out"')
    project.write(
        "dodo.py", 'import cache\ndef task_greet(): return {"actions": [cache.GREETING], "clean": ["rm out"]}'
    )
    assert project.doit() == ".  greet\n" and (project / "out").read_text() == "hello\n"
    assert project.doit("list").split() == ["greet"]
    project.doit("clean")
    assert not (project / "out").exists() and not (project / ".modelmake").exists()


def test_a_projects_own_doit_command_wins_over_ours_and_still_builds_safely(project):
    project.recipe(wrapped())
    project.write("doit.cfg", "[COMMAND]\nrun = mine:Run")
    project.write(
        "mine.py",
        """
        from doit import cmd_run

        class Run(cmd_run.Run):
            def execute(self, params, args):
                print("MINE")
                return super().execute(params, args)
        """,
    )
    printed = project.doit(env={"PYTHONPATH": "."})
    assert printed.count("MINE") == 1 and "1 action ran" in printed
