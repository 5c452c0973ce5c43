"""A damaged, missing or unwritable cache costs only time."""

import shutil

import pytest

from tests.project import wrapped

DELIVERABLE = "build/digits/imx93-int8/digits.tflite"


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("folder", ["blobs", "entries"])
@pytest.mark.heavy
def test_damage_to_every_stored_file_is_rebuilt(built, folder):
    before = (built / DELIVERABLE).read_bytes()
    for path in (built.store / folder).glob("*/*"):
        flip_a_bit(path)
    shutil.rmtree(built / "build")
    assert "compile/compile" in built.ran()
    assert (built / DELIVERABLE).read_bytes() == before
    assert built.manifest()["passed"]


@pytest.mark.heavy
def test_an_input_that_left_the_cache_is_taken_from_the_build_folder_or_else_made_again(built):
    shutil.rmtree(built.store)
    built.append("layer_errors = false")  # that needs the float model, which no build folder holds
    built.append('[compiler]\noptimise = "Size"')
    assert "quantize/quantize" not in built.ran()
    shutil.rmtree(built.store)
    built.append("[converter]\nper_channel = false")
    assert {"quantize/convert", "compile/compile"} < set(built.ran())
    assert built.manifest()["passed"]


def test_damaged_state_runs_no_tool(built):
    built.write(".modelmake/state.db", b"junk" * 1000)
    assert built.ran() == []


def test_editing_an_output_in_place_does_not_reach_the_cache(built):
    before = (built / DELIVERABLE).read_bytes()
    with (built / DELIVERABLE).open("r+b") as file:
        file.write(b"junk")
    assert built.ran() == []
    assert (built / DELIVERABLE).read_bytes() == before


def test_a_cache_that_cannot_be_written_gives_a_warning_and_a_build(project):
    project.recipe(wrapped())
    project.store.write_text("a file is in the way")
    assert "cannot be written" in project.doit()
    assert project.manifest("a/cpu-int8")["passed"]


def test_a_build_folder_that_cannot_be_written_is_named(project):
    project.recipe(wrapped())
    project.write("build", "a file is in the way")
    assert "build/" in project.doit(status=2)
    assert (project / "build").read_text() == "a file is in the way"
