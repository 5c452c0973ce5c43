"""Every TOML block goes through the real loader, as the file that it is or is part of."""

import pytest
import tomli
import tomlkit

from buildsys.project import plan
from buildsys.project.problems import Problems
from buildsys.project.recipe import Recipe
from buildsys.project.settings import SettingsFile
from buildsys.project.targets import Targets
from buildsys.project.validation import keys_of
from tests import manual
from tests.manual import Block
from tests.project import ROOT, guide_files
from toolchains.targets import Target


def file_of(block):
    """The path that it names, or else the one that its keys suggest."""
    if block.file:
        return block.file
    data = tomli.loads(block.text)
    kinds = {"modelmake.toml": SettingsFile, "recipes/part.toml": Recipe, "targets/mine.toml": Target}
    if not data.get("extends", ".toml").endswith(".toml"):
        del kinds["recipes/part.toml"]
    found = [file for file, model in kinds.items() if data and data.keys() <= set(keys_of(model))]
    assert found, "it is no recipe, target or modelmake.toml: name its file in a comment on its first line"
    return found[0]


def mistakes_with(project, recipe):
    """The files that a command's inputs name must exist; no others are looked for."""
    for table in recipe.values():
        for path in table.get("inputs", ()) if isinstance(table, dict) and "run" in table else ():
            project.write(path, "")
    project.write("recipes/part.toml", tomlkit.dumps(recipe))
    plan.load(project.root, problems := Problems())
    return list(problems)


def mistakes_in_part(project, part):
    """A part of a recipe is right if some target and some source make a whole one of it."""
    targets = [list(part["target"])] if "target" in part else Targets(project.root, Problems()).buildable
    first = None
    for source in ({"path": "m.onnx"}, {"path": "m.pt"}, {"hub": "some/model"}, {"path": "m.keras"}):
        for target in targets:
            rest = {"targets": target, "source": source, "calibration": {"files": "data"}}
            if not (found := mistakes_with(project, rest | part)):
                return []
            first = first or found
    return first


def mistakes(project, block):
    file, data = file_of(block), tomli.loads(block.text)
    whole = {"targets": "cpu", "precision": "fp32", "source": {"path": "m.onnx"}}
    # A block may rely on the files that its page names.
    for other in manual.blocks():
        if other.page == block.page and other.file.startswith(("modelmake.toml", "recipes/_", "targets/", "tools/")):
            project.write(other.file, other.text)
    if file == "recipes/part.toml":
        return mistakes_in_part(project, data)
    if file.startswith("targets/"):
        whole = {"targets": file[8:-5], "source": {"path": "m.onnx"}, "calibration": {"files": "data"}}
    elif not file.startswith("recipes/") and file not in ("modelmake.toml", "modelmake.lock"):
        return [f"no loader is known for {file}"]
    project.write(file, block.text)
    return mistakes_with(project, whole)


@pytest.mark.parametrize("block", manual.blocks("toml"), ids=str)
def test_the_loader_takes_it(project, block):
    if block.page == "docs/drivers.md" and block.file in guide_files():
        assert tomli.loads(block.text)  # test_plug_in.py installs the plug-in, and builds with it
    else:
        assert mistakes(project, block) == []
    if block.file.startswith("recipes/") and (ROOT / block.file).exists():
        assert block.text.partition("\n")[2] == (ROOT / block.file).read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[converter]\ncalibration_metod = 1", "calibration_metod"),
        ('[target.imx93]\nbsp = "1.0"', "does not know the BSP"),
        ('# recipes/whole.toml\ntargets = ["cpu"]', "there is no source"),
        ('[cache]\nmax_size = "lots"', "max_size"),
        ('extends = "imx93"\ncompiler.optimise = "Fast"', "Fast"),
        ("# settings.toml\nx = 1", "no loader is known"),
    ],
)
def test_a_wrong_block_would_be_found(project, text, message):
    assert message in "\n".join(mistakes(project, Block("", 1, "toml", text)))


def test_a_block_of_no_known_kind_would_be_found():
    with pytest.raises(AssertionError, match="name its file"):
        file_of(Block("", 1, "toml", "[tool.other]\nx = 1"))
