"""Each test has a cluster of its own, to break or to set up otherwise."""

import signal
import subprocess

import pytest

from tests import clusters
from tests.clusters import alive, held, shell, started
from tests.project import CHAIN_RESULT, chain, system_program, wait_for
from tests.sdks import point_at
from tests.servers import HOST, free_ports
from tests.stand_ins.mediatek import installs

pytestmark = pytest.mark.heavy


@pytest.fixture
def cluster(tmp_path):
    with clusters.running(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture
def acme(project, tmp_path):
    """The variables of a machine that has the SDK which the project has locked."""
    where = {"MODELMAKE_SDK_ACME": clusters.sdk(tmp_path / "acme")}
    project.write("modelmake.toml", 'sdk.acme.ignore = "notes.txt"')
    project.recipe(shell('acme-cc "$1" "$2"', 'sdk = "acme"'))
    project.modelmake("lock", env=where)
    (tmp_path / "acme/notes.txt").write_text("the project's settings say that this does not count")
    return where


def finished(build, status):
    printed = build.communicate()[0]
    assert build.returncode == status and "Traceback" not in printed, printed
    return printed


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_lost_workers_action_runs_again_elsewhere_and_its_tool_dies(project, cluster, tmp_path, number):
    cluster.worker("one")
    cluster.worker("two")
    project.recipe(shell(held(tmp_path / "held")))
    local = project.clone("local")
    build = project.start(env=cluster.env())
    victim, pid = started(tmp_path / "held")
    survivor = ({"one", "two"} - {victim}).pop()
    cluster.processes[victim].send_signal(number)
    wait_for(lambda: not alive(pid) and (tmp_path / "held" / survivor).exists())
    (tmp_path / "held/go").touch()
    printed = finished(build, 0)
    assert printed.index(f"compile on {victim} <- ") < printed.index(f"compile on {survivor} <- ")
    assert cluster.processes[victim].wait() == (0 if number == signal.SIGTERM else -number)
    local.doit()
    assert clusters.entries(project) == clusters.entries(local)


def test_stopping_workers_one_after_another_does_not_fail_their_action(project, cluster, tmp_path):
    cluster.worker("one")
    cluster.worker("two")
    project.recipe(shell(held(tmp_path / "held")))
    build = project.start(env=cluster.env())
    for _ in range(4):  # Dask allows three deaths
        name, _ = started(tmp_path / "held")
        (tmp_path / "held" / name).unlink()
        cluster.processes[name].terminate()
        assert cluster.processes[name].wait() == 0 and "distributed" not in cluster.printed(name)
        cluster.worker(name)
    (tmp_path / "held/go").touch()
    finished(build, 0)


def test_a_worker_that_the_scheduler_cannot_reach_still_builds(project, cluster):
    listens, advertises = (f"tcp://{HOST}:{port}" for port in free_ports(2))
    cluster.plain_worker("walled", "--no-nanny", "--listen-address", listens, "--contact-address", advertises)
    project.recipe(chain())
    build = project.start(env=cluster.env())
    wait_for(lambda: build.poll() is not None)
    finished(build, 0)
    assert project.result() == CHAIN_RESULT


def test_a_broken_worker_or_a_wrong_address_is_told_without_a_traceback(project, cluster, tmp_path):
    project.write("broken/sitecustomize.py", "import buildsys.execute.cluster.fulfil as it\nit.Machine = None\n")
    cluster.worker("one", PYTHONPATH=str(project / "broken"))
    project.recipe(chain())
    assert "a worker gave no reply: " in finished(project.start(env=cluster.env()), 2)
    its_own = cluster.printed("one").split()[0]
    assert "that address is a worker's" in finished(project.start(env=cluster.env(MODELMAKE_SCHEDULER=its_own)), 2)
    for flags, told in ((["--name", "one", "--host", HOST], "has that name"), (["--host", its_own], "already in use")):
        assert told in finished(project.start("worker", cluster.address, *flags, program="modelmake"), 2)


def test_losing_the_only_worker_with_an_sdk_fails_the_build(project, cluster, acme, tmp_path):
    cluster.worker("plain")
    cluster.worker("licensed", **acme)
    project.recipe(shell(held(tmp_path / "held"), 'sdk = "acme"'))
    build = project.start(env=cluster.env())
    started(tmp_path / "held")
    cluster.processes["licensed"].kill()
    assert 'no worker left has the SDK "acme"' in finished(build, 2)


def test_losing_the_scheduler_fails_the_build_and_ends_the_worker(project, cluster, tmp_path):
    cluster.worker("one")
    project.recipe(shell(held(tmp_path / "held")))
    build = project.start(env=cluster.env())
    _, pid = started(tmp_path / "held")
    cluster.processes["scheduler"].kill()
    assert f"the scheduler {cluster.address} cannot be reached" in finished(build, 2)
    assert cluster.processes["one"].wait() == 2 and "has gone" in cluster.printed("one")
    wait_for(lambda: not alive(pid))


def test_an_sdk_that_is_not_the_locked_one_is_passed_over(project, cluster, acme, tmp_path):
    cluster.worker("newer", MODELMAKE_SDK_ACME=clusters.sdk(tmp_path / "newer", "2"))
    printed = project.doit(env=cluster.env(), status=2)
    assert 'the worker newer cannot be used: its SDK "acme" is ' in printed and "but modelmake.lock has" in printed

    cluster.plain_worker("locked", "--no-nanny", "--resources", "sdk:acme=1", **acme)
    for name in "bc":  # more than one worker has slots for
        project.recipe(shell(f'sleep 1; acme-cc "$1" "$2" # {name}', 'sdk = "acme"'), name)
    printed = project.doit(env=cluster.env())
    assert printed.count("warning: the worker newer cannot be used") == 1
    assert [project.result(name) for name in "abc"] == ["weights\nacme 1\n"] * 3


def test_no_scheduler_no_worker_and_another_release_are_errors(project, cluster, tmp_path):
    project.recipe(chain())
    nowhere = f"tcp://{HOST}:{free_ports(1)[0]}"
    printed = project.doit(env=cluster.env(MODELMAKE_SCHEDULER=nowhere), status=2)
    assert f"the scheduler {nowhere} cannot be reached" in printed and "MODELMAKE_SCHEDULER=off" in printed
    assert f"the cluster {cluster.address} has no worker" in project.doit(env=cluster.env(), status=3)

    record = tmp_path / "site/modelmake-0.0.1.dist-info/METADATA"
    record.parent.mkdir(parents=True)
    record.write_text("Name: modelmake\nVersion: 0.0.1\n")
    cluster.worker("old", PYTHONPATH=str(tmp_path / "site"))
    assert "the worker old has modelmake 0.0.1, and this is" in project.doit(env=cluster.env(), status=3)


def test_a_worker_may_mount_the_store_elsewhere_but_must_see_it(project, cluster, tmp_path):
    project.recipe(chain())
    (tmp_path / "empty").mkdir()
    cluster.worker("unmounted", MODELMAKE_CLUSTER_STORE=str(tmp_path / "empty"))
    assert "do not see the same files in" in project.doit(env=cluster.env(), status=2)
    (tmp_path / "mount").symlink_to(cluster.store)
    cluster.worker("mounted", MODELMAKE_CLUSTER_STORE=str(tmp_path / "mount"))
    project.doit(env=cluster.env())
    assert project.result() == CHAIN_RESULT


def test_files_move_through_a_bucket_by_each_machines_own_keys(project, cluster, s3):
    keys = {name: value for name, value in s3.env(push=True).items() if name.startswith("AWS_")}
    env = cluster.env(MODELMAKE_CLUSTER_STORE=f"s3://team/{s3.prefix}", **keys)
    project.recipe(chain())
    cluster.worker("keyless", AWS_ENDPOINT_URL=keys["AWS_ENDPOINT_URL"])
    assert "the worker keyless cannot be used: the cluster's store" in project.doit(env=env, status=2)
    cluster.worker("one", **keys)
    project.doit(env=env)
    assert project.result() == CHAIN_RESULT and CHAIN_RESULT.encode() in s3.files("blobs").values()
    project.modelmake("cache", "gc", "--cluster", "--max-age", "0", env=env)
    assert not s3.paths("blobs")


def test_dasks_tls_settings_apply(project, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=cluster", "-days", "1"]
    subprocess.run([system_program("openssl"), *request, "-keyout", key, "-out", certificate], check=True)
    top = "DASK_DISTRIBUTED__COMM__"
    variables = {f"{top}REQUIRE_ENCRYPTION": "True", f"{top}TLS__CA_FILE": str(certificate)}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        variables |= {f"{top}TLS__{role}__CERT": str(certificate), f"{top}TLS__{role}__KEY": str(key)}
    project.recipe(chain())
    with clusters.running(tmp_path / "cluster", protocol="tls", variables=variables) as cluster:
        cluster.worker("one")
        without = {name: value for name, value in cluster.env().items() if name not in variables}
        assert "needs a certificate" in project.doit(env=without, status=3)
        project.doit(env=cluster.env())
    assert project.result() == CHAIN_RESULT


def test_a_vendors_wheel_and_compiler_run_on_the_worker_that_has_them(project, cluster, tmp_path):
    sdks = point_at("mtk-converter", installs.converter_wheel(tmp_path))
    sdks |= point_at("neuropilot-6", installs.neuron_sdk(tmp_path / "np6"))
    project.add_digits()
    project.edit("imx93", "genio-700")
    project.write("modelmake.toml", "[sdk.mtk-converter]\n[sdk.neuropilot-6]\n")
    project.modelmake("lock", env=sdks)
    cluster.worker("licensed", slots=2, **sdks)
    project.doit(env=cluster.env(MODELMAKE_ENVS_DIR=str(tmp_path / "no tools")))
    assert project.manifest("digits/genio-700-int8")["artifact"] == "digits.dla"
    assert not (tmp_path / "no tools").exists()
