"""Each fault ends in the right bytes, and one warning."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from cache.digest import digest_json
from tests import servers
from tests.project import BIN, CHAIN_RESULT, chain, system_program, warnings_in


def name_a_path_outside(raw):
    stored = json.loads(raw)
    stored["entry"]["outputs"]["../../../escaped"] = stored["entry"]["log"]
    return json.dumps(stored | {"checksum": digest_json(stored["entry"])}).encode()


DAMAGE = {
    "flipped": ("blobs", lambda raw: bytes([raw[0] ^ 1]) + raw[1:]),
    "truncated": ("blobs", lambda raw: raw[:-1]),
    "missing": ("blobs", lambda raw: None),
    "junk": ("entries", lambda raw: b"\xff junk"),
    "outside": ("entries", name_a_path_outside),
}


def damage(store, kind):
    folder, change = DAMAGE[kind]
    for path, raw in store.files(folder).items():
        store.write(path, change(raw))


def builds_with_one_warning(project, words, arguments=(), **options):
    printed = project.doit(*arguments, **options)
    (warning,) = warnings_in(printed)
    assert words in warning
    assert words in project.last_run()["warnings"][0]
    assert project.result().startswith(CHAIN_RESULT[:20])
    return printed


@pytest.fixture
def three_steps(project):
    project.recipe(chain())
    return project


@pytest.mark.parametrize("kind", DAMAGE)
def test_local_damage_is_evicted(three_steps, tmp_path, kind):
    three_steps.doit()
    damage(servers.Folder(three_steps.store), kind)
    shutil.rmtree(three_steps / "build")
    builds_with_one_warning(three_steps, "is missing" if kind == "missing" else "was damaged")
    assert three_steps.result() == CHAIN_RESULT
    assert "no damage" in three_steps.modelmake("cache", "verify")
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.heavy
def test_a_reader_builds_around_remote_damage_and_a_pusher_repairs_it(three_steps, remote, tmp_path, kind):
    three_steps.doit(env=remote.env(push=True))
    damage(remote, kind)
    damaged = remote.files("blobs") | remote.files("entries")
    for push in (False, True):
        assert remote.files("blobs") | remote.files("entries") == damaged
        clone = three_steps.clone(f"push-{push}")
        builds_with_one_warning(clone, "is missing" if kind == "missing" else "was damaged", env=remote.env(push))
        assert clone.result() == CHAIN_RESULT
    last = three_steps.clone("last")
    assert (last.ran(env=remote.env()), last.result()) == ([], CHAIN_RESULT)
    assert "no damage" in last.modelmake("cache", "verify", "--remote", env=remote.env())
    assert not list(tmp_path.rglob("escaped"))


def test_verify_evicts_remote_damage_that_push_then_mends(three_steps, remote):
    env = remote.env(push=True)
    three_steps.doit(env=env)
    damage(remote, "flipped")
    assert "evicted 3 entries and 6 blobs" in three_steps.modelmake("cache", "verify", "--remote", env=env)
    three_steps.modelmake("cache", "push", env=env)
    assert three_steps.clone("clone").ran(env=remote.env()) == []


@pytest.mark.heavy
def test_local_damage_is_fetched_again_and_is_never_pushed(three_steps, remote):
    three_steps.doit()
    pristine = three_steps.clone("pristine")
    damage(servers.Folder(three_steps.store), "flipped")
    assert "left out 3" in three_steps.modelmake("cache", "push", env=remote.env(push=True), status=2)
    assert remote.files("blobs") == remote.files("entries") == {}

    pristine.doit(env=remote.env(push=True))
    shutil.rmtree(three_steps / "build")
    assert (three_steps.ran(env=remote.env()), three_steps.result()) == ([], CHAIN_RESULT)


@pytest.mark.heavy
def test_entries_of_a_newer_format_are_misses_and_are_left_alone(three_steps, remote):
    env, local = remote.env(push=True), servers.Folder(three_steps.store)
    three_steps.doit(env=env)
    for store in (local, remote):
        for path, raw in store.files("entries").items():
            store.write(path, raw.replace(b'"format": 1', b'"format": 2'))
    before = [store.files("entries") | store.files("blobs") for store in (local, remote)]
    shutil.rmtree(three_steps / "build")
    builds_with_one_warning(three_steps, "a later modelmake", env=env)
    assert three_steps.ran(env=env) == []
    for words in (["push"], ["verify"], ["verify", "--remote"], ["gc"], ["gc", "--remote", "--max-age", "1d"]):
        three_steps.modelmake("cache", *words, env=env)
    assert [store.files("entries") | store.files("blobs") for store in (local, remote)] == before


@pytest.fixture
def impatient(project):
    """Twelve actions, and little patience, so that tests are quick. The default is measured in a benchmark."""
    project.write("modelmake.toml", "[cache]\nremote_timeout = 2")
    for name in "abcd":
        project.recipe(chain(last=f'cat "$1"; seq {300000 + ord(name)}').replace("sh 1", f"sh {name}"), name)
    return project


def assert_no_secret(printed, project, secret):
    files = [path for top in (project.root, project.store) for path in top.rglob("*") if path.is_file()]
    assert not any(secret.encode() in content for content in (printed.encode(), *map(Path.read_bytes, files)))


def test_a_remote_that_is_down(impatient, s3):
    env = s3.env(push=True, port=servers.free_ports(1)[0])
    assert_no_secret(
        builds_with_one_warning(impatient, "cannot be reached", env=env), impatient, servers.SECRETS["writer"]
    )
    assert "cannot be reached" in impatient.modelmake("cache", "push", env=env, status=2)


def test_a_remote_that_refuses_the_credentials(impatient, s3):
    printed = builds_with_one_warning(impatient, "refused the credentials", env=s3.env(True, secret="a-wrong-secret"))
    assert_no_secret(printed, impatient, "a-wrong-secret")


def test_credentials_that_may_only_read_go_on_reading(impatient, s3):
    impatient.doit("d", env=s3.env(push=True))
    clone = impatient.clone("clone")
    builds_with_one_warning(clone, "without pushing", env=s3.env() | {"MODELMAKE_REMOTE_PUSH": "1"})
    assert {each["outcome"] for each in clone.actions() if ":d" in each["task"]} == {"fetched"}


def test_a_secret_pasted_with_its_newline_works_and_a_bare_endpoint_is_explained(three_steps, s3):
    env = s3.env(push=True)
    pasted = {name: f"{value}\n" for name, value in env.items()}
    assert warnings_in(three_steps.doit(env=pasted)) == []
    assert len(s3.paths("entries")) == 3
    bare = env | {"AWS_ENDPOINT_URL": f"{servers.HOST}:{s3.port}"}
    builds_with_one_warning(three_steps.clone("bare"), "needs http://", env=bare)
    builds_with_one_warning(three_steps.clone("odd"), "cannot be sent", env=env | {"AWS_ACCESS_KEY_ID": "two\nlines"})


@pytest.mark.parametrize(
    ("remote", "cause"),
    [
        ("http://ci:pa[hush]x@127.0.0.1:1/c", "percent-encode"),
        ("s3:/team/hush", "lacks a slash"),
        ("ftp://hush", "is not a folder, or a URL"),
        ("../store", "the remote is the local cache"),
    ],
)
def test_a_remote_that_cannot_be_meant_is_refused_without_being_quoted(three_steps, remote, cause):
    printed = three_steps.doit(env={"MODELMAKE_REMOTE": remote}, status=3)
    assert cause in printed
    assert "hush" not in printed


def test_a_remote_that_is_slow_each_time_uses_up_one_budget(three_steps, tmp_path):
    three_steps.doit(env=servers.Folder(tmp_path / "www").env(push=True))
    three_steps.write("modelmake.toml", "[cache]\nremote_timeout = 2")
    with servers.file_server(tmp_path / "www", blob_delay=1.8) as server:
        env = {"MODELMAKE_REMOTE": f"http://{servers.HOST}:{server.port}"}
        builds_with_one_warning(three_steps.clone("clone"), "did not answer", env=env)


def test_a_bucket_or_a_folder_that_does_not_exist(three_steps, s3):
    builds_with_one_warning(three_steps.clone("a"), "does not exist", env=s3.env() | {"MODELMAKE_REMOTE": "s3://none"})
    builds_with_one_warning(three_steps.clone("b"), "is not a folder", env={"MODELMAKE_REMOTE": "not/mounted"})


@pytest.mark.parametrize("push", [False, True])
@pytest.mark.parametrize(("after_bytes", "hang"), [(0, True), (1_000_000, True), (1_000_000, False)])
@pytest.mark.heavy
def test_a_remote_that_hangs_or_dies_mid_transfer_is_given_up_once(impatient, s3, push, after_bytes, hang):
    if not push:
        impatient.doit(env=s3.env(push=True))
    clone = impatient.clone("clone")
    with servers.failing_proxy(s3.port, after_bytes, hang) as proxy:
        printed = builds_with_one_warning(
            clone, "Going on without it", env=s3.env(push, port=proxy.port), arguments=("-n", 1)
        )
    assert proxy.seen.count(False) < 12
    assert clone.result().endswith(f"\n{300000 + ord('a')}\ncompiler\n")
    assert_no_secret(printed, clone, servers.SECRETS["writer" if push else "reader"])
    assert "no damage" in clone.modelmake("cache", "verify", "--remote", env=s3.env())


def test_a_folder_remote_that_hangs_as_a_dead_mount_does(three_steps, tmp_path):
    remote = servers.Folder(tmp_path / "remote")
    three_steps.doit(env=remote.env(push=True))
    for path in remote.files("entries"):
        remote.write(path, None)
        os.mkfifo(remote.root / path)  # opening it blocks for ever
    three_steps.write("modelmake.toml", "[cache]\nremote_timeout = 1")
    builds_with_one_warning(three_steps.clone("clone"), "did not answer", env=remote.env())


def test_a_licence_key_that_a_tool_prints_does_not_reach_the_shared_log(project, tmp_path):
    remote = servers.Folder(tmp_path / "remote")
    project.recipe(chain(last='echo "using $KEY" >&2').replace('["LOG"]', '["PART", "KEY"]'))
    printed = project.doit(env=remote.env(push=True) | {"PART": "a-server", "KEY": "licence-1234@a-server\r"})
    assert_no_secret(printed, project, "licence-1234")
    assert any(b"using $KEY" in content for content in remote.files("blobs").values())


def test_a_full_disk_is_a_clear_error_and_leaves_no_partial_entry_and_no_old_deliverable(three_steps):
    three_steps.doit()
    before = servers.Folder(three_steps.store).files("entries")
    three_steps.write("model.txt", "weights\n" * 500_000)

    def fill_the_disk():  # as the kernel would, it lets a write start and then fails it
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    assert "the disk is full" in three_steps.doit(status=2, preexec_fn=fill_the_disk)
    assert servers.Folder(three_steps.store).files("entries") == before
    assert three_steps.files("a/cpu-int8") == ["manifest.json"]
    assert (three_steps.manifest("a/cpu-int8")["passed"], three_steps.last_run()["result"]) == (False, "tool_failed")
    assert len(three_steps.ran()) == 3


def test_a_read_only_cache_still_gives_its_hits(three_steps):
    three_steps.doit()
    clone = three_steps.clone("clone")
    clone.store = three_steps.store
    clone.edit("echo compiler)", "echo changed)", "recipes/a.toml")
    subprocess.run(["chmod", "-R", "a-w", clone.store], check=True)
    # Root ignores permissions, unless it gives that right up.
    drop = ("--bounding-set=-dac_override", "--inh-caps=-dac_override", BIN / "doit")
    options = {"arguments": drop, "program": system_program("setpriv")} if os.geteuid() == 0 else {}
    builds_with_one_warning(clone, "cannot be written", **options)
    assert [each["name"] for each in clone.actions() if each["outcome"] == "ran"] == ["compile"]
    subprocess.run(["chmod", "-R", "u+w", clone.store], check=True)


AS_A_USER = """
import os, sys, time
from pathlib import Path
import concurrent.futures.thread, filelock  # now, since this Python may lie where the user cannot read
from cache import upkeep
from cache.backends.address import Address
from cache.remote import Remote
from cache.store import Store
from cache.tiers import Cache
from tests.cache.entries import entry_of

top, user, other = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
Store(top / f"warm-up-{user}").close()
os.setgroups([61000]); os.setgid(user); os.setuid(user); os.umask(0o077)
store = Store(top / "homes" / str(user))
cache = Cache(store, [Remote(Address(str(top / "remote")), True, sys.exit, lambda: None)], sys.exit, lambda: None)
cache.put(entry_of(store, b"%d" % user, key=f"ab{user:030}"))
if found := cache.get(f"ab{other:030}", True):
    cache.copy_out([(found[0].outputs["out"], store.root / "copy")])
    print((store.root / "copy").read_text())
    cache.put(found[0], replace=True)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to become two users")
@pytest.mark.parametrize("mode", [0o770, 0o2770])
def test_two_users_of_one_group_both_read_and_push_whatever_their_umask(mode):
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o755)
        for folder in ("homes", "remote"):
            (top / folder).mkdir()
            os.chown(top / folder, 0, 61000)
            (top / folder).chmod(mode)

        def as_user(user, other):
            return subprocess.check_output([sys.executable, "-c", AS_A_USER, top, str(user), str(other)], text=True)

        assert [as_user(61001, 61002), as_user(61002, 61001), as_user(61001, 61002)] == ["", "61001\n", "61002\n"]
