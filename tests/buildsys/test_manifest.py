"""The manifest's type, its schema, and what earlier releases wrote."""

import json

import jsonschema
import pytest

from buildsys.manifest import document
from buildsys.verdict.boards import BoardRun, amended
from tests.project import wrapped
from tests.released import released

FOLDER = "build/digits/imx93-int8"


@pytest.fixture
def schema(project):
    found = json.loads(project.modelmake("schema", "manifest"))
    jsonschema.Draft202012Validator.check_schema(found)
    return jsonschema.Draft202012Validator(found)


def test_the_schema_names_every_field_that_a_build_writes_and_refuses_wrong_ones(built):
    found = json.loads(built.modelmake("schema", "manifest"))
    manifest, schema = built.manifest(), jsonschema.Draft202012Validator(found)
    schema.validate(manifest)
    assert [*manifest, "device"] == list(found["properties"])
    for wrong in ({"passed": "yes"}, {"size": -1}, {"inputs": [{"name": "x"}]}, {"placement": {"cpu_ops": "none"}}):
        assert not schema.is_valid(manifest | wrong)


def test_reading_a_manifest_and_writing_it_again_gives_the_same_bytes(built):
    path = built / f"{FOLDER}/manifest.json"
    assert document.read(path, "it").encode() == path.read_bytes()


def test_a_boards_amendment_is_undone_exactly(built):
    host = document.read(built / f"{FOLDER}/manifest.json", "it")
    placement = document.Placement(evidence="device", cpu_ops=2)
    run = BoardRun(digest=host.digest, device="desk", log="", latency_ms=3.5, errors={}, placement=placement)
    built.write("device.json", amended(host, run).encode())
    on_board = document.read(built / "device.json", "it")
    assert (on_board.measured_on, on_board.metrics["latency_ms"], on_board.placement.cpu_ops) == ("device", 3.5, 2)
    assert on_board.placement.accelerator_ops == host.placement.accelerator_ops
    assert on_board.as_built().to_json() == host.to_json()


@pytest.mark.parametrize(("script", "status"), [('cp "$1" "$2"', 0), ("exit 1", 2)])
def test_what_the_first_release_wrote_opens_whole_and_has_todays_fields(project, schema, tmp_path, script, status):
    project.recipe(wrapped(script=script))
    project.doit(env=released(tmp_path / "released"), status=status)
    old = project.manifest("a/cpu-int8")
    schema.validate(old)
    assert document.read(project / "build/a/cpu-int8/manifest.json", "it").to_json() == old
    project.doit(status=status)
    assert project.manifest("a/cpu-int8").keys() >= old.keys()
