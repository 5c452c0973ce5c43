import json
import os
import re
import subprocess
import sys

import pytest

from buildsys.cli import main
from tests.project import BIN, ROOT

LOG = """INFO: Loaded model m.tflite
INFO: EthosuDelegate: 1 nodes delegated out of 1 nodes with 1 partitions.
INFO: average time: 3.8 ms
"""


@pytest.fixture
def diagnose(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(content, *flags, name="run.log", status=0):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        assert main(["diagnose", name, *flags]) == status
        return "".join(capsys.readouterr())

    return run


def test_a_piped_powershell_log_gives_json_without_loading_numpy():
    command = [sys.executable, "-X", "importtime", BIN / "modelmake", "diagnose", "--json"]
    done = subprocess.run(command, input=LOG.encode("utf-16"), capture_output=True, check=True)
    (run,) = json.loads(done.stdout)["runs"]
    assert (run["npu_used"], run["npu_proved"], run["latency_ms"]) == ("yes", True, 3.8)
    assert run["proved"][0] == {"line": 2, "text": "The Ethos-U delegate claimed 1 of 1 nodes."}
    assert b"numpy" not in done.stderr


def test_a_terminal_is_told_how_to_give_a_log():
    ours, theirs = os.openpty()
    with open(ours), open(theirs) as terminal:
        done = subprocess.run([BIN / "modelmake", "diagnose"], stdin=terminal, capture_output=True, timeout=30)
    assert done.returncode == 3
    assert b"| modelmake diagnose" in done.stderr


def test_an_unrelated_text_is_not_recognised(diagnose):
    printed = diagnose("Dear diary,\nthe delegate was late.\n")
    assert printed.startswith("nothing recognised\n")
    assert "neuronrt" in printed
    assert json.loads(diagnose(None, "--json")) == {"summary": "nothing recognised", "runs": []}


def test_each_run_has_its_own_report(diagnose):
    assert re.findall(r"== Run (.*) ==\nNPU used: yes", diagnose(LOG * 2)) == [
        "1 of 2: TensorFlow Lite, lines 1-3",
        "2 of 2: TensorFlow Lite, lines 4-6",
    ]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("gone.log", None, "gone.log: No such file"),
        (".", None, "Is a directory"),
        ("run.log", b"", "run.log is empty"),
        ("run.log.gz", b"\x1f\x8b\x08", "compressed"),
        ("download", b"\x1c\0\0\0TFL3", "modelmake inspect"),
        ("m.onnx", b"\x08\x07", "modelmake inspect m.onnx"),
    ],
)
def test_what_is_not_a_log_is_a_mistake_with_a_fix(diagnose, name, content, said):
    printed = diagnose(content, name=name, status=3)
    assert said in printed
    assert "Fix:" in printed


def test_the_manual_shows_real_output_and_every_field(diagnose):
    manual = (ROOT / "docs/diagnose.md").read_text()
    log, report = re.findall(r"```text\n(.*?)```", manual, re.S)
    assert diagnose(log) == report
    (run,) = json.loads(diagnose(log, "--json"))["runs"]
    assert [field for field in run if f"`{field}`" not in manual] == []


def test_an_error_that_no_rule_explains_is_quoted_even_where_nothing_is_recognised(diagnose):
    error = "E camera: the sensor did not answer"
    assert f"cannot explain:\n  line 4  {error} (2 times)\n" in diagnose(f"{LOG}{error}\n{error}\n")
    alone = diagnose(f"starting\n{error}\n")
    assert alone.startswith(f"nothing recognised\n\nErrors that modelmake cannot explain:\n  line 2  {error}\n")
    assert json.loads(diagnose(None, "--json"))["unplaced"] == [{"line": 2, "text": error, "times": 1}]


def test_of_many_errors_the_first_are_shown_and_json_has_them_all(diagnose):
    printed = diagnose(LOG + "".join(f"ERROR: frame {number} was lost\n" for number in range(100)))
    assert "frame 29 was lost\n  70 more lines: --json" in printed
    assert len(json.loads(diagnose(None, "--json"))["runs"][0]["unplaced"]) == 100
