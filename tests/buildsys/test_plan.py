from pathlib import Path

from buildsys.project import settings
from buildsys.project.problems import Problems
from buildsys.project.targets import Targets
from tests.project import DIGITS


def test_extends_merges_tables_and_replaces_lists(here, variants):
    here.recipe('precision = ["uint8", "int16x8"]\n' + DIGITS, "_base")
    here.recipe('extends = "recipes/_base.toml"\ntargets = ["cpu"]\npreprocess.mean = 3', "deep/child")
    found = variants("child")
    assert list(found) == ["cpu:uint8", "cpu:int16x8"]
    assert [found["cpu:uint8"].variant.preprocess[key] for key in ("mean", "std")] == [[3], [255]]


def test_a_targets_table_overrides_the_recipe_which_overrides_the_target(here, variants):
    here.edit('["imx93"]', '["imx93", "ethos-u55-64"]')
    here.append("""
[compiler]
arena_cache_size = 1000
optimise = "Size"
[target.ethos-u55-64]
precision = "uint8"
compiler.optimise = "Performance"
validate.max_cpu_ops = 2
""")
    found = variants()
    assert list(found) == ["imx93:int8", "ethos-u55-64:uint8"]
    options = [each.choices["compile"].options for each in found.values()]
    assert [(each.arena_cache_size, each.optimise) for each in options] == [(1000, "Size"), (1000, "Performance")]
    assert [(each.limits.max_cpu_ops, each.limits.min_top1_agreement) for each in found.values()] == [
        (None, 0.95),
        (2, 0.95),
    ]


def test_options_written_for_a_named_driver_do_not_reach_the_next_one(here, variants):
    here.append('[compiler]\ndriver = "command"\nrun = ["cc"]\n[target.imx93.compiler]\ndriver = "none"')
    assert variants()["imx93:int8"].choices["compile"].name == "none"


def test_a_bsp_picks_its_vela_from_a_recipe_or_from_a_projects_target(here, variants):
    def version(name):
        return variants()[f"{name}:int8"].choices["compile"].options.version

    assert version("imx93") == "4.3.0"
    here.write("targets/ours.toml", 'extends = "imx93"\nbsp = "6.6.3_1.0.0"')
    here.write("targets/imx93.toml", 'extends = "imx93"\nbsp = "6.1.55"')
    here.edit('["imx93"]', '["imx93", "ours"]')
    assert (version("imx93"), version("ours")) == ("3.9.0", "3.10.0")
    here.append('[target.ours]\nbsp = "6.6.36"')
    assert version("ours") == "3.12.0"


def test_a_runtime_picks_the_tool_that_its_bsp_ships_or_says_that_none_is_known(here, variants, modelmake):
    here.append('[target.imx93]\nruntime = "2.14"')
    assert [each.choices["compile"].options.version for each in variants().values()] == ["3.10.0"]
    here.edit("2.14", "2.1")
    assert "imx93 knows no tool version for the runtime 2.1" in modelmake("check", status=3)


def test_every_built_in_target_is_listed_and_makes_variants(here, variants, modelmake):
    names = Targets(here.root, Problems()).buildable
    assert {"cpu", "imx93", "voxl2-nnapi"} < set(names)
    assert [line.split()[0] for line in modelmake("targets").splitlines()[1 : len(names) + 1]] == names
    here.edit('["imx93"]', str(names))
    assert len(variants()) == len(names)


def test_the_environment_wins_over_the_settings_file(here, monkeypatch):
    here.write("modelmake.toml", '[cache]\ndir = "ours"\nenvs_dir = "~/tools"')
    monkeypatch.setenv("MODELMAKE_CACHE_DIR", "/elsewhere")
    monkeypatch.delenv("MODELMAKE_ENVS_DIR")
    loaded = settings.load(here.root, Problems())
    assert (loaded.cache_dir, loaded.envs_dir) == (Path("/elsewhere"), Path.home() / "tools")
