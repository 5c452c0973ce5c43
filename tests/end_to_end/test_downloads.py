"""Sources that come from a URL, an archive or the hub."""

import shutil

import onnx
import pytest
import tomli

from cache.digest import digest_bytes
from tests import servers
from tests.models import convolution, noise

pytestmark = pytest.mark.heavy

COPY = """
targets = ["cpu"]
export.driver = "none"
converter.driver = "none"
compiler = { driver = "command", run = ["cp", "{input}", "{output}"], tool = "cp", output = "a.txt" }
"""
FLOAT = 'targets = ["cpu"]\nprecision = "fp32"\n'
OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    with servers.file_server(folder) as server:
        server.folder, server.url = folder, f"http://{servers.HOST}:{server.port}"
        yield server


def lock(project):
    return tomli.loads((project / "modelmake.lock").read_text())


def on(hub):
    return {"HF_ENDPOINT": f"http://{servers.HOST}:{hub.port}", "HF_TOKEN": "static"}


def test_a_url_is_downloaded_once_and_changed_content_is_an_error_until_it_is_accepted(project, site):
    (site.folder / "m.txt").write_text("first")
    project.recipe(f'{COPY}source.url = "{(url := f"{site.url}/m.txt")}"')
    assert f"added {url} to modelmake.lock" in project.doit()
    assert lock(project)["url"] == {url: {"digest": digest_bytes(b"first"), "size": 5}}
    assert project.ran() == [] and project.result() == "first" and len(site.seen) == 1

    (site.folder / "m.txt").write_text("second")
    mate = project.clone("mate")
    assert f"the content of {url} has changed" in mate.doit(status=3)
    assert lock(mate) == lock(project)
    assert f"-> {digest_bytes(b'second')} (6 bytes)" in mate.modelmake("lock")
    assert mate.ran() == ["compile/compile"] and mate.result() == "second" and len(site.seen) == 3


def test_in_ci_a_source_that_is_not_locked_builds_with_a_warning(project, site):
    (site.folder / "m.txt").write_text("first")
    project.recipe(f'{COPY}source.url = "{site.url}/m.txt"')
    assert "so the next build may get another" in project.doit(env={"CI": "1"})
    assert project.result() == "first" and not (project / "modelmake.lock").exists()


def test_a_missing_file_and_a_web_page_are_named_and_not_locked(project, site):
    (site.folder / "page.onnx").write_text("\n<!DOCTYPE html><title>Sign in</title>")
    project.recipe(f'{FLOAT}source.url = "{site.url}/page.onnx"')
    project.recipe(f'{FLOAT}source.url = "{site.url}/gone.onnx"', "b")
    printed = project.doit(status=3)
    assert "/page.onnx is a web page, not a model" in printed and "/gone.onnx answers 404" in printed
    assert not (project / "modelmake.lock").exists()


def test_an_archive_behind_a_bare_url_gives_its_only_model_with_its_external_data(project, site, tmp_path):
    (tmp_path / "pack/net").mkdir(parents=True)
    convolution(tmp_path / "pack/net/m.onnx", ("n", 3, 8, 8), save_as_external_data=True, size_threshold=0)
    shutil.move(shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "pack"), site.folder / "42")
    project.recipe(f'{FLOAT}source.url = "{site.url}/42?download=1"\nexport.shapes = {{ x = [2, 3, 8, 8] }}')
    project.doit("export")
    exported = onnx.load(project / "build/a/exported.onnx")
    assert exported.graph.initializer[0].raw_data == noise(4, 3, 3, 3).tobytes()
    assert exported.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2


def test_a_hub_file_stays_at_its_locked_revision_until_the_lock_is_refreshed(project):
    commits = {OLD: {"sub/m.txt": b"first"}}
    project.recipe(f'{COPY}source.hub = "acme/net/sub/m.txt"')
    with servers.hub("acme/net", commits) as hub:
        project.doit(env=on(hub))
        assert lock(project)["hub"] == {"acme/net": {"revision": OLD}}
        asked = len(hub.seen)
        assert project.ran(env=on(hub)) == [] and len(hub.seen) == asked

        commits[NEW] = {"sub/m.txt": b"second"}
        mate = project.clone("mate")
        mate.doit(env=on(hub))
        assert mate.result() == "first"
        assert f"acme/net: {OLD} -> {NEW}" in mate.modelmake("lock", env=on(hub))
        mate.doit(env=on(hub))
        assert mate.result() == "second" and OLD in mate.reason("download")


def test_a_wrong_name_on_the_hub_is_explained(project):
    for name, source in {"a": "acme/net", "b": "acme/net/onnx/modle.onnx", "c": "acme/nte"}.items():
        project.recipe(f'{FLOAT}source.hub = "{source}"', name)
    with servers.hub("acme/net", {OLD: {"onnx/model.onnx": b"\x08"}}) as hub:
        printed = project.doit(env=on(hub), status=3)
    assert "Fix: set file in [source] to one of onnx/model.onnx" in printed
    assert 'Did you mean "onnx/model.onnx"?' in printed and "the hub does not give acme/nte (404)" in printed
