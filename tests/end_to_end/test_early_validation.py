"""Validation starts while a compiler runs whose result the host cannot run."""

import signal

import pytest

from tests.stand_ins import neutron_converter


@pytest.fixture
def imx95(built, tmp_path, monkeypatch):
    """Its compiler never ends, and its held-out samples are new to the cache."""
    built.edit("imx93", "imx95")
    built.append("limit = 300")
    built.write("modelmake.toml", f'[sdk.neutron]\npath = "{tmp_path / "sdk"}"\nenv = ["NEUTRON_FAULT"]')
    neutron_converter.install(tmp_path / "sdk/bin")
    monkeypatch.setenv("NEUTRON_FAULT", "hang")
    return built


def test_the_model_is_measured_while_the_compiler_runs_and_the_results_are_kept(imx95, monkeypatch):
    build = imx95.start("-n", "2")
    assert any("validate:digits:imx95:int8  compare" in line for line in build.stdout)
    build.send_signal(signal.SIGINT)
    build.communicate()
    assert imx95.last_run()["result"] == "interrupted"
    monkeypatch.delenv("NEUTRON_FAULT")
    assert not {"validate/samples", "validate/run-source", "validate/run-model"} & set(imx95.ran())
    assert imx95.manifest("digits/imx95-int8")["metrics"]["samples"] == 300


def test_the_stages_are_listed_in_their_order_though_validation_ends_first(imx95):
    imx95.append("[compiler]\ntimeout = 5")
    ran = imx95.ran("-n", "2", status=2)
    assert ran[:2] == ["compile/compile", "validate/samples"]


@pytest.mark.parametrize("words", [("-n", "2", "compile"), ("-n", "1")])
def test_it_needs_a_spare_core_and_a_run_that_validates(imx95, words):
    imx95.append("[compiler]\ntimeout = 1")
    assert not any(each.startswith("validate/") for each in imx95.ran(*words, status=2))


def test_a_cached_file_that_turns_out_to_be_lost_meanwhile_is_made_again(built):
    for blob in (built.store / "blobs").rglob("*"):
        if blob.is_file() and blob.read_bytes().startswith(b'{"format": 1, "tensors"'):
            blob.unlink()
    built.append('task = "generic"\n[compiler]\noptimise = "Size"')
    built.edit("min_top1_agreement = 0.95", "")
    assert {"compile/compile", "validate/run-model", "validate/compare"} <= set(built.ran("-n", "2"))
    assert built.manifest()["passed"]


def test_what_ran_early_counts_as_run_by_the_validate_task(built):
    built.append('limit = 300\n[compiler]\noptimise = "Size"')
    assert "no tool needed" not in built.doit("-n", "2")
    assert {"compile", "samples", "compare"} <= {each["name"] for each in built.actions() if each["outcome"] == "ran"}
    assert built.ran() == []
