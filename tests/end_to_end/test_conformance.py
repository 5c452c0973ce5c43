"""Our own drivers pass the tests that a plug-in's are offered, and so does the manual's plug-in."""

import subprocess
import sys

import pytest

from buildsys.conformance import Conformance
from tests.project import BIN, guide_files
from tests.sdks import point_at
from tests.stand_ins import neutron_converter
from toolchains.envs.uv import variables


def test_the_guide_s_plug_in_is_short():
    assert sum(len(text.splitlines()) for text in guide_files().values()) < 80


class TestThePlugInOfTheGuide(Conformance):
    target = "acme-board"

    @classmethod
    def variables(cls, folder):
        for name, text in guide_files().items():
            (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "source" / name).write_text(text)
        install = ["pip", "install", "-q", "--python", sys.executable, "--no-deps", "--target", "site", "./source"]
        subprocess.run([BIN / "uv", *install], cwd=folder, env=variables(), check=True)
        return {"PYTHONPATH": str(folder / "site")}


@pytest.mark.heavy
class TestVela(Conformance):
    target = "imx93"


@pytest.mark.heavy
class TestLegalize(Conformance):
    target = "imx8mp"


@pytest.mark.heavy
@pytest.mark.sdk
class TestNeutron(Conformance):
    target = "imx95"

    @classmethod
    def variables(cls, folder):
        return point_at("neutron", neutron_converter.install(folder / "bin").parent)
