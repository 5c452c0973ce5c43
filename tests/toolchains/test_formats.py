import json
import subprocess
import sys

import pytest

import toolchains.formats
from buildsys.commands import inspect
from toolchains.formats import formats

HANDLER = """
from toolchains.formats import Format
FORMAT = Format("acme", "Acme", ".acme", (0, b"ACME"), "an Acme model", "nchw")
"""
CONTENTS = """
from pathlib import Path
from toolchains.formats import Description
def read(path):
    return Path(path).read_text().split()[1:]
def describe(model, path, compiled):
    return Description("fp32", [], [], [{"op": op, "version": 1, "count": 1} for op in model])
"""


@pytest.fixture
def acme(tmp_path, monkeypatch):
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/__init__.py").write_text(HANDLER)
    (tmp_path / "acme/contents.py").write_text(CONTENTS)
    monkeypatch.setattr(toolchains.formats, "__path__", [*toolchains.formats.__path__, str(tmp_path)])
    monkeypatch.chdir(tmp_path)
    formats.cache_clear()
    yield
    formats.cache_clear()


def test_a_new_format_is_one_folder(acme, tmp_path):
    (tmp_path / "model.bin").write_text("ACME Conv Relu")
    facts = json.loads(inspect.run("model.bin", "cpu", as_json=True))
    assert (facts["format"], [each["op"] for each in facts["operators"]]) == ("acme", ["Conv", "Relu"])


def test_listing_the_formats_imports_none_of_their_libraries():
    code = "import sys; from toolchains.formats import formats; print(*formats(), *{'numpy', 'onnx'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [".tflite", ".onnx"]
