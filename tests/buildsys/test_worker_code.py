"""Which modules a worker is shipped with, and which edits change its key."""

import sys

import pytest

from buildsys.execute import worker_code
from buildsys.execute.worker_code import WorkerCode, parse
from cache.ledger import Ledger
from toolchains.action import Worker

SOURCE = """
def scale(values, /, factor=2, *more, name="é", **rest):
    text = f"{name!r:>{factor}} {{and}} {values[0]:.3f}" "!"
    match values:
        case [first, *_] if (twice := first * 2) > 1e3:
            return -twice, b"\\0", ..., None
    with open(text) as file:
        return {each: not file for each in values if each is not True}

class Plain(object):
    size: int = 0x10
"""


def identity(source):
    return parse(source.encode(), "")[0]


def test_every_python_gives_a_module_the_same_identity():
    assert identity(SOURCE) == "46d5720c0d5f34e349a232d316cb53eb"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\ndef", '"""About the module."""\n# A comment.\n\n\ndef'),
        ("    text =", '    """About the function."""\n    text ='),
        ("0x10", '16  # Sixteen.\n    """About the field."""'),
        ("(values, /,", "(\n    values,\n    /,"),
        ('name="é"', "name='é'"),
    ],
)
def test_comments_docstrings_and_layout_leave_the_identity_alone(old, new):
    assert old in SOURCE and identity(SOURCE.replace(old, new)) == identity(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [("factor=2", "factor=2.0"), ("factor=2", 'factor="2"'), ("True", "1"), ("!r", "!s"), (".3f", ".4f"), ("/, ", "")],
)
def test_any_edit_to_the_code_changes_it(old, new):
    assert old in SOURCE and identity(SOURCE.replace(old, new)) != identity(SOURCE)


@pytest.mark.parametrize("rest", ["def f(: pass", "total = " + " + ".join("x" * 600)])
def test_a_module_that_our_python_cannot_walk_is_keyed_on_its_bytes_and_still_has_its_imports(rest):
    source = f"import a.b\nif True:\n    from . import (\n  c,\n  d)\n{rest}\n"
    assert parse(source.encode(), "zeta")[1] == ["a.b", "zeta.c", "zeta.d"]
    assert identity(source) != identity(f"{source}# More.")


def test_a_worker_is_shipped_and_keyed_with_what_it_imports(tmp_path, monkeypatch):
    files = {
        "__init__": "import pydantic",
        "worker": "import numpy\nfrom . import near\ndef run():\n    from toolchains.scales import x",
        "near": "from zeta.deep.far import VALUE",
        "deep/__init__": "",
        "deep/far": "VALUE = 1",
        "by_name": "",
        "unused": "",
    }
    for name, source in files.items():
        (path := tmp_path / f"zeta/{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    worker_code._file_of.cache_clear()
    ledger, worker = Ledger(None), Worker("zeta.worker", "run", needs=("zeta.by_name",))
    shipped, before = WorkerCode(ledger).files(worker), WorkerCode(ledger).identity(worker)
    assert {path for path, source in shipped.items() if source} == {
        *("__main__.py", "toolchains/errors.py", "toolchains/progress.py", "toolchains/scales.py"),
        *("zeta/worker.py", "zeta/near.py", "zeta/deep/far.py"),
    }
    assert "zeta/by_name.py" in shipped and "zeta/unused.py" not in shipped and "zeta" not in sys.modules

    def after(name, source):
        (tmp_path / f"zeta/{name}.py").write_text(source)
        return WorkerCode(ledger).identity(worker)

    assert after("unused", "OTHER = 2") == after("deep/far", "VALUE = 1  # One.") == before
    assert after("deep/far", "VALUE = 2") != before
    assert after("near", '"""One."""\nprint(__doc__)') != after("near", '"""Two."""\nprint(__doc__)')


def test_a_new_project_parses_nothing_that_another_on_this_machine_has(tmp_path, monkeypatch):
    worker = Worker("toolchains.steps.litert.worker", "infer")
    first = WorkerCode(Ledger(None), tmp_path).identity(worker)
    assert WorkerCode(Ledger(None), tmp_path / "none").identity(worker) == first and not (tmp_path / "none").exists()
    monkeypatch.setattr(worker_code, "parse", None)
    assert WorkerCode(Ledger(None), tmp_path).identity(worker) == first
