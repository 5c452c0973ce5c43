"""CI builds once, and everyone else fetches."""

import base64
import json

import pytest
import xxhash

from tests import servers
from tests.project import CHAIN_RESULT, chain, warnings_in, wrapped


def tree(project):
    files = (path for path in (project / "build").glob("*/**/*") if path.is_file())
    return {str(path.relative_to(project.root)): path.read_bytes() for path in files}


def test_a_second_clone_gets_the_same_bytes_with_no_tool_no_environment_and_no_samples(built, remote, tmp_path):
    assert "pushed 15 results" in built.modelmake("cache", "push", env=remote.env(push=True))
    assert "pushed 0 results" in built.modelmake("cache", "push", env=remote.env(push=True))
    before = remote.files("blobs") | remote.files("entries")

    clone = built.clone("clone")
    env = remote.env() | {"MODELMAKE_ENVS_DIR": str(tmp_path / "no-envs")}
    assert warnings_in(clone.doit(env=env)) == []
    assert [each["outcome"] for each in clone.actions()] == ["fetched"] * 15
    assert tree(clone) == tree(built)
    assert not (tmp_path / "no-envs").exists()
    assert remote.files("blobs") | remote.files("entries") == before

    fetched = {path.name for path in clone.store.glob("blobs/*/*")}
    assert fetched <= {xxhash.xxh3_128_hexdigest(content) for content in tree(clone).values()}
    sample = (built / "data/calibration/a.bmp").read_bytes()
    assert not any(b"\x93NUMPY" in content or sample in content for content in before.values())
    assert any(b"\x93NUMPY" in path.read_bytes() for path in built.store.glob("blobs/*/*"))


def test_a_teammates_change_fetches_what_its_tool_needs_and_prepares_the_samples_again(built, tmp_path):
    remote = servers.Folder(tmp_path / "remote")
    built.modelmake("cache", "push", env=remote.env())
    clone = built.clone("clone")
    clone.append("[converter]\nper_channel = false")
    assert warnings_in(clone.doit(env=remote.env())) == []
    ran = [each["name"] for each in clone.actions() if each["outcome"] == "ran"]
    assert sorted(ran) == [
        *("adapt", "assess", "compare", "compile", "layers", "quantize", "run-model", "run-source"),
        *("samples", "samples"),
    ]


def test_pushing_is_opt_in_and_covers_what_is_up_to_date_once(project, remote):
    project.recipe(chain())
    project.doit(env=remote.env())
    assert remote.files("entries") == {}
    assert project.ran(env=remote.env(push=True)) == []
    assert project.clone("clone").ran(env=remote.env()) == []

    for path in remote.files("entries"):
        remote.write(path, None)
    project.doit(env=remote.env(push=True))  # nothing to do, so it does not look
    assert remote.files("entries") == {}


def test_push_names_what_it_could_not_upload(built, tmp_path):
    first, second = (servers.Folder(tmp_path / name).env() for name in ("first", "second"))
    built.modelmake("cache", "push", env=first)
    clone = built.clone("clone")
    clone.doit(env=first)
    assert "  quantize:digits:imx93:int8 convert\n" in clone.modelmake("cache", "push", env=second, status=2)


def test_a_command_with_neither_tool_nor_sdk_stays_on_its_machine(project, tmp_path):
    remote = servers.Folder(tmp_path / "remote")
    project.recipe(wrapped())
    project.doit(env=remote.env(push=True))
    assert "left out 1 of commands" in project.modelmake("cache", "push", "--all", env=remote.env())
    assert remote.files("entries") == remote.files("blobs") == {}


def test_push_leaves_other_projects_models_out_unless_asked(project, tmp_path):
    remote = servers.Folder(tmp_path / "remote")
    project.recipe(chain())
    other = project.clone("other")
    other.store = project.store
    other.write("model.txt", "another client's\n")
    for each in (project, other):
        each.doit()
    assert "pushed 3 results" in project.modelmake("cache", "push", env=remote.env())
    assert "pushed 3 results" in project.modelmake("cache", "push", "--all", env=remote.env())


@pytest.mark.heavy
def test_two_pushers_of_a_tool_that_never_repeats_itself_end_with_one_result(project, remote, tmp_path):
    meet = f"touch {tmp_path}/here-$$; until [ $(ls {tmp_path}/here-* | wc -l) = 2 ]; do sleep 0.02; done; echo $$"
    project.recipe(chain(last=meet))
    clones = [project, project.clone("clone")]
    builds = [each.start(env=remote.env(push=True)) for each in clones]
    assert [build.wait() for build in builds] == [0, 0]
    third = project.clone("third")
    assert third.ran(env=remote.env()) == []
    assert clones[0].result() == clones[1].result() == third.result()


def test_a_large_file_goes_in_parts_with_a_line_of_progress(project, remote):
    project.recipe(chain(last="seq 2000000"))
    assert "pushing 14.89 MB" in project.doit(env=remote.env(push=True))
    clone = project.clone("clone")
    assert "fetching 14.89 MB" in clone.doit(env=remote.env())
    assert clone.result() == project.result()


def test_a_run_with_nothing_to_do_does_not_ask_the_remote(project, tmp_path):
    project.recipe(chain())
    with servers.file_server(tmp_path) as server:
        env = {"MODELMAKE_REMOTE": f"http://{servers.HOST}:{server.port}/nothing"}
        project.doit(env=env)
        assert len(server.seen) >= 3
        server.seen.clear()
        project.doit(env=env)
        assert server.seen == []


@pytest.mark.parametrize(
    ("login", "env", "header"),
    [
        ("me:pass%40word@", {}, "Basic " + base64.b64encode(b"me:pass@word").decode()),
        ("", {"MODELMAKE_REMOTE_TOKEN": "pass-token"}, "Bearer pass-token"),
    ],
)
def test_a_web_server_is_a_read_only_remote(project, tmp_path, login, env, header):
    project.recipe(chain())
    assert "Is it mounted?" in project.doit(env=servers.Folder(tmp_path / "www/cache").env(push=True))
    for expected, authorization, ran in (("read-only", header, 1), ("refused the credentials", "other", 3)):
        clone = project.clone(expected)
        clone.edit("echo compiler)", "echo changed)", "recipes/a.toml")
        with servers.file_server(tmp_path / "www", authorization) as server:
            url = f"http://{login}{servers.HOST}:{server.port}/cache"
            printed = clone.doit(env={"MODELMAKE_REMOTE": url, "MODELMAKE_REMOTE_PUSH": "1", **env})
        (warning,) = warnings_in(printed)
        assert expected in warning
        assert "pass" not in warning
        assert sum(each["outcome"] == "ran" for each in clone.actions()) == ran
        assert {method for method, _ in server.seen} <= {"GET", "HEAD"}


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_gcs_and_azure_are_spoken_to_through_their_own_settings(project, tmp_path, scheme):
    project.recipe(chain())
    with servers.file_server(tmp_path / "cloud") as server:
        url = f"http://{servers.HOST}:{server.port}"
        account = {
            "gcs_base_url": url,
            "disable_oauth": True,
            "client_email": "",
            "private_key": "",
            "private_key_id": "",
        }
        env = {
            "MODELMAKE_REMOTE": f"{scheme}://team/models",
            "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
            "AZURE_STORAGE_ENDPOINT": url,
            "AZURE_STORAGE_ACCOUNT_NAME": "test",
            "AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(b"static key").decode(),
        }
        assert warnings_in(project.doit(env=env | {"MODELMAKE_REMOTE_PUSH": "1"})) == []
        clone = project.clone("clone")
        assert clone.ran(env=env) == []
    assert clone.result() == CHAIN_RESULT
    assert len(list(tmp_path.glob("cloud/team/models/entries/*/*"))) == 3


@pytest.mark.heavy
def test_forcing_reruns_every_tool_once_names_what_differed_and_can_replace_it(project, remote, tmp_path):
    project.recipe(chain(last="date +%N"))
    project.recipe(chain(last="date +%N"), "b")
    project.doit(env=remote.env(push=True))
    first = project.result()

    printed = project.doit("-a", env=remote.env(push=True) | {"LOG": str(tmp_path / "runs")})
    assert (tmp_path / "runs").read_text().split() == ["export", "converter", "compiler"]
    assert "forced: 1 of 3 results differed" in printed
    assert [each["name"] for each in project.actions() if each["differed"]] == ["compile"]
    clone = project.clone("clone")
    assert clone.ran(env=remote.env()) == []
    assert clone.result() == project.result() == project.result("b") != first


def test_explain_is_alike_on_two_machines_and_shows_the_first_part_that_differs(built, tmp_path):
    env = servers.Folder(tmp_path / "remote").env()
    built.modelmake("cache", "push", env=env)
    clone, command = built.clone("clone"), ("cache", "explain", "compile:digits:imx93:int8")
    ours = built.modelmake(*command, env=env)
    assert clone.modelmake(*command, env=env) == ours
    assert "  tool packages ethos-u-vela==4.3.0\n" in ours
    assert '  option optimise "Performance"\n' in ours

    clone.write("data/calibration/c.bmp", "edited")
    theirs = clone.modelmake(*command, env=env).splitlines()
    key, sample, stop = (line for line in theirs if line not in ours.splitlines())
    assert key.startswith("  key ")
    assert sample.endswith("from data/calibration/c.bmp")
    assert "no cache has its result" in stop
    assert not (clone / "build").exists()
