"""Builds on one cluster that stays well: "plain" has no SDK, and "licensed" has one."""

import re
import shutil
import signal

import pytest

from tests import clusters
from tests.clusters import alive, entries, held, shell, started
from tests.project import CHAIN_RESULT, EXAMPLE, chain, wait_for

ACME = shell('acme-cc "$1" "$2"; echo "$WORKER" >> "$2"; echo "checked out $LICENCE"', 'sdk = "acme_cc"')


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with clusters.running(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.sdk = {"MODELMAKE_SDK_ACME_CC": clusters.sdk(cluster.folder / "acme")}
        cluster.worker("plain")
        cluster.worker("licensed", LICENCE="27000@the-servers-own", **cluster.sdk)
        yield cluster


def lock_acme(project, where):
    project.write("modelmake.toml", "[sdk.acme_cc]\n")
    project.recipe(ACME)
    project.modelmake("lock", env=where)


def test_a_cluster_gives_a_local_builds_keys_and_bytes_and_is_not_asked_again(project, cluster):
    project.recipe(chain())
    local = project.clone("local")
    printed = project.doit(env=cluster.env())
    assert len(re.findall(r"  \w+ on (?:plain|licensed) <- ", printed)) == 3
    assert project.result() == CHAIN_RESULT
    assert "compile <- " in local.doit(env=cluster.env(MODELMAKE_SCHEDULER="off"))
    assert entries(project) == entries(local)

    imported = project.doit(env=cluster.env(PYTHONPROFILEIMPORTTIME="1"))
    assert "buildsys.binding" in imported
    assert not re.search(r"\| +(dask|distributed|buildsys\.cluster)", imported)


def test_a_machine_without_the_sdk_builds_through_the_worker_that_has_it(project, cluster):
    lock_acme(project, cluster.sdk)
    assert "compile on licensed <- " in project.doit(env=cluster.env(LICENCE="the-laptops-own"))
    assert project.result() == "weights\nacme 1\nlicensed\n"
    assert "checked out $LICENCE" in (project / "build/a/cpu-int8/compile.log").read_text()
    assert not any(b"s-own" in content for content in cluster.blobs().values())


@pytest.mark.heavy
def test_a_resource_that_no_worker_has_is_an_error(project, cluster, tmp_path):
    project.write("modelmake.toml", f'sdk.other.path = "{clusters.sdk(tmp_path / "other")}"')
    project.recipe(shell("true", 'sdk = "other"'))
    printed = project.doit(env=cluster.env(), status=3)
    assert 'no worker has the SDK "other" (the Dask resource sdk:other)' in printed
    assert f"set MODELMAKE_SDK_OTHER and run `modelmake worker {cluster.address}`" in printed


@pytest.mark.heavy
def test_doctor_says_what_the_cluster_offers(project, cluster):
    told = f"{cluster.address}: 2 workers, 2 slots; resources: sdk:acme-cc; store: {cluster.store}"
    assert told in project.modelmake("doctor", env=cluster.env())


@pytest.mark.heavy
def test_a_tools_failure_comes_back_with_its_log_and_is_not_tried_again(project, cluster, tmp_path):
    project.recipe(shell(f"echo run >> {tmp_path}/runs; echo no such layer; exit 7"))
    project.recipe(shell("sleep 600", 'tool = "sh 1"\ntimeout = 0.5'), "slow")
    printed = project.doit(env=cluster.env(), status=2)
    assert re.search(r"exited with status 7\n  \| no such layer\n  It ran on the worker (plain|licensed)", printed)
    assert "no such layer" in (project / "build/a/cpu-int8/compile.log").read_text()
    assert (tmp_path / "runs").read_text() == "run\n"
    assert "was stopped after 0.5 s" in printed


@pytest.mark.heavy
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_the_build_stops_the_tool_on_its_worker(project, cluster, tmp_path, number):
    project.recipe(shell(held(tmp_path / "held")))
    build = project.start(env=cluster.env())
    worker, pid = started(tmp_path / "held")
    build.send_signal(number)
    printed = build.communicate()[0]
    assert number == signal.SIGKILL or (build.returncode, "Traceback" in printed) == (130, False)
    wait_for(lambda: not alive(pid))
    assert cluster.processes[worker].poll() is None


@pytest.mark.heavy
def test_real_tools_give_a_local_builds_keys_and_bytes(project, cluster, tmp_path):
    project.add_digits()
    local, team = project.clone("local"), tmp_path / "team"
    printed = project.doit(env=cluster.env(MODELMAKE_REMOTE=str(team), MODELMAKE_REMOTE_PUSH="1"))
    local.doit()
    ran = [each for each in project.actions() if each["outcome"] == "ran"]
    assert len(re.findall(r" on (?:plain|licensed) <- ", printed)) == len(ran) > 5
    assert entries(project) == entries(local)
    assert project.manifest() == local.manifest()
    samples = (EXAMPLE / "holdout.npz").read_bytes()
    assert samples in cluster.blobs().values()
    pushed = [path.read_bytes() for path in team.glob("blobs/*/*")]
    assert pushed and samples not in pushed


@pytest.mark.heavy
def test_workers_run_side_by_side_and_a_file_is_sent_once(project, cluster, tmp_path):
    project.write("model.txt", "sent once\n")
    for name in "ab":
        project.recipe(shell(f"{held(tmp_path / 'held')} # {name}"), name)
    build = project.start(env=cluster.env())
    wait_for(lambda: len(list(tmp_path.glob("held/[!.]*"))) == 2)
    sent = next(path for path, content in cluster.blobs().items() if content == b"sent once\n")
    before = sent.stat().st_ino, sent.stat().st_mtime_ns
    (tmp_path / "held/go").touch()
    assert build.wait() == 0, build.communicate()[0]
    project.recipe(shell('cat "$1" "$1" > "$2"'), "c")
    project.doit(env=cluster.env())
    assert (sent.stat().st_ino, sent.stat().st_mtime_ns) == before


@pytest.mark.heavy
def test_a_program_with_no_name_runs_here(project, cluster):
    project.recipe(shell('echo "$WORKER" > "$2"', extra=""))
    project.doit(env=cluster.env(WORKER="here"))
    assert project.result() == "here\n"


@pytest.mark.heavy
def test_a_damaged_or_emptied_store_costs_only_time(project, cluster):
    project.write("model.txt", "to be damaged\n")
    project.recipe(shell('cat "$1" "$1" > "$2"'))
    project.doit(env=cluster.env())
    for path, content in cluster.blobs().items():
        path.write_bytes(bytes(len(content)))
    for name in ("plain", "licensed"):
        shutil.rmtree(cluster.folder / name / "cache", ignore_errors=True)
    again = project.clone("again")
    again.doit(env=cluster.env())
    assert again.result() == "to be damaged\n" * 2

    held_before = len(cluster.blobs())
    assert "removed 0 files" in project.modelmake("cache", "gc", "--cluster", env=cluster.env())
    printed = project.modelmake("cache", "gc", "--cluster", "--max-age", "0", env=cluster.env())
    assert f"removed {held_before} files" in printed and not cluster.blobs()
    again.recipe(shell('cat "$1" > "$2"'))
    again.doit(env=cluster.env())
    assert again.result() == "to be damaged\n"


@pytest.mark.heavy
def test_a_result_that_only_the_teams_remote_has_reaches_the_worker(project, cluster, tmp_path):
    project.write("model.txt", "from the team\n")
    project.recipe(chain())
    project.doit(env={"MODELMAKE_REMOTE": str(tmp_path / "team"), "MODELMAKE_REMOTE_PUSH": "1"})
    mate = project.clone("mate")
    mate.recipe(chain('tac "$1"'))
    assert mate.ran(env=cluster.env(MODELMAKE_REMOTE=str(tmp_path / "team"))) == ["compile/compile"]
    assert mate.result() == "converter\nexport\nfrom the team\ncompiler\n"
