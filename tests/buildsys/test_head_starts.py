import pytest

from buildsys.build.actions import HeadStarts
from tests.project import wait_for
from toolchains.envs import process


def test_work_is_done_once_and_its_fault_waits_until_it_is_taken():
    starts, calls = HeadStarts(), []
    starts.start("a", lambda: calls.append(1) or "result")
    starts.start("a", lambda: calls.append(2))
    starts.start("b", lambda: 1 / 0)
    assert (starts.take("a"), starts.take("never started"), calls) == ("result", None, [1])
    with pytest.raises(ZeroDivisionError):
        starts.take("b")
    starts.start("c", lambda: "not taken")
    starts.start("d", lambda: 1 / 0)
    assert starts.close() == ["not taken"]


def test_a_tool_that_nobody_waits_for_is_stopped(tmp_path):
    starts, argv = HeadStarts(), ["sh", "-c", "trap 'touch stopped; exit' TERM; touch started; sleep 1000 & wait"]
    starts.start("a", lambda: process.run(argv, cwd=tmp_path, env={}, log=tmp_path / "log", timeout=1000))
    wait_for((tmp_path / "started").exists)
    starts.close()
    assert (tmp_path / "stopped").exists()


def test_a_spare_core_starts_a_later_action_and_changes_no_result(built):
    seen = []
    for cores in ("1", "4"):
        printed = built.doit("-a", "-n", cores)
        early = printed.index("layers <-") < printed.index("compare <-")
        seen.append((early, [(each["name"], each["outcome"]) for each in built.actions()], built.manifest()))
    (alone, *first), (helped, *second) = seen
    assert (alone, helped) == (False, True) and first == second
