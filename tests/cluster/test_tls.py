"""Off loopback, only those who have the cluster's certificates can run code on it."""

import stat

import pytest

from buildsys.project import settings
from buildsys.project.problems import Problems
from tests import clusters
from tests.project import CHAIN_RESULT, chain
from tests.servers import HOST


@pytest.mark.parametrize(
    ("table", "scheduler", "refused"),
    [
        ('scheduler = "build.invalid"', "tls://build.invalid:8786", False),
        ('scheduler = "tcp://build.invalid"', "tcp://build.invalid:8786", True),
        ('scheduler = "tcp://0.0.0.0"', "tcp://0.0.0.0:8786", True),
        ('scheduler = "tcp://build.invalid"\nplain_tcp = true', "tcp://build.invalid:8786", False),
        ('scheduler = "[::1]"', "tcp://[::1]:8786", False),
    ],
)
def test_plain_tcp_off_loopback_takes_a_setting(project, table, scheduler, refused):
    """Only the settings are read. Nothing connects."""
    project.write("modelmake.toml", f"[cluster]\n{table}")
    assert settings.load(project.root, problems := Problems()).cluster.scheduler == scheduler
    assert ["modelmake certificates" in each for each in problems] == [True] * refused


def test_so_does_a_worker_that_would_listen_off_loopback(project):
    cluster = settings.load(project.root, Problems()).cluster
    assert "anyone who reaches 0.0.0.0:9000" in cluster.exposure(f"tcp://{HOST}:8786", "0.0.0.0:9000")
    assert cluster.exposure(f"tls://{HOST}:8786", "0.0.0.0:9000") is cluster.exposure(f"tcp://{HOST}:1", HOST) is None


def test_one_command_makes_the_certificates_and_never_replaces_them(project, tmp_path):
    env = {"XDG_CONFIG_HOME": str(tmp_path)}
    project.modelmake("certificates", env=env)
    made = {path: path.read_bytes() for path in (tmp_path / "modelmake/certificates").iterdir()}
    assert [stat.S_IMODE(path.stat().st_mode) for path in made] == [0o600] * 2
    assert "exists already" in project.modelmake("certificates", env=env, status=3)
    assert all(path.read_bytes() == content for path, content in made.items())


@pytest.mark.heavy
def test_a_cluster_builds_with_them_and_refuses_other_certificates_and_none(project, tmp_path):
    for name in ("ours", "theirs"):
        project.modelmake("certificates", tmp_path / name)
    project.recipe(chain())
    variable = "MODELMAKE_CLUSTER_CERTIFICATES"
    with clusters.running(
        tmp_path / "cluster", ours=True, protocol="tls", variables={variable: str(tmp_path / "ours")}
    ) as cluster:
        cluster.worker("one")
        assert "needs a certificate" in project.doit(env=cluster.env(**{variable: str(tmp_path / "none")}), status=3)
        assert "cannot be reached" in project.doit(env=cluster.env(**{variable: str(tmp_path / "theirs")}), status=2)
        plain = cluster.env(MODELMAKE_SCHEDULER=f"tcp://{HOST}:{cluster.port}")
        assert "cannot be reached" in project.doit(env=plain, status=2)
        assert " on one " in project.doit(env=cluster.env())
        cluster.processes["scheduler"].terminate()
        assert cluster.processes["scheduler"].wait() == 0 and "Traceback" not in cluster.printed("scheduler")
    assert project.result() == CHAIN_RESULT
