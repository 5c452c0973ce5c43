"""Input past a stated limit is refused before it is read, and the rest takes linear time."""

import io
import json
import signal
import subprocess
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tomli

from buildsys.project import documents
from buildsys.project.problems import Problems
from tests.project import wait_for, wrapped
from toolchains.errors import Mistake
from toolchains.placement.logs.rules import knowledge
from toolchains.samples.datasets import sample_files
from toolchains.samples.select import Selection
from toolchains.steps.fetch import archives

ALIASES = "l0: &l0 [a, b]\n" + "".join(f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]\n" for n in range(1, 8))
EVERY_SPELLING = '''# a = "comment" [x]
text = """
not = a key
[nor.this] \\""" """"
list = [
  "]", { inner = 1 }, # }
  ['[', "="],
]
"quoted.key" . 'and' = 1979-05-27 07:32:00
inline = { a = [1, 2], b = { c = "}" },
  d = 2 }
[ table . "x y" ]
key = 1
[[many]]
key = 2
'''


def test_a_keys_line_is_found_without_parsing_the_text_again(monkeypatch):
    text = "labels = [\n" + '"name",\n' * 2000 + "]\ntypo = 1\n"
    document, parsed, loads = documents.Document("a", text, tomli.loads(text)), [], tomli.loads
    monkeypatch.setattr(tomli, "loads", lambda text: parsed.append(len(text)) or loads(text))
    assert document.line_of(("typo",)) == 2003 and sum(parsed) <= len(text)


def test_that_is_so_for_every_way_to_spell_a_key():
    document = documents.Document("a", EVERY_SPELLING, tomli.loads(EVERY_SPELLING))
    wanted = {
        ("text",): 2,
        ("list",): 5,
        ("quoted.key", "and"): 9,
        ("inline", "b", "c"): 10,
        ("inline", "d"): 11,
        ("table",): 12,
        ("table", "x y", "key"): 13,
        ("many",): 14,
    }
    assert {path: document.line_of(path) for path in wanted} == wanted


@pytest.mark.parametrize("form", ["[{0}]", "{0} = 1", "[{0}]\n{0} = 1"])
def test_a_key_of_900_parts_is_refused(tmp_path, form):
    (tmp_path / "a.toml").write_text(form.format(".".join("a" * 900)))
    assert documents.load(tmp_path / "a.toml", "a.toml", problems := Problems()) is None
    assert "the most is 32 levels" in next(iter(problems))


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (f"{ALIASES}val: *l7", "over 1,000,000 values"),
        ("val: " + "[" * 100_000, "nested over 32 levels"),
        ("val: &itself [*itself]", "nested over 32 levels"),
        ("val: [[a]]", "holds a list or a mapping where text belongs"),
    ],
    ids=["aliases", "nested", "circular", "no text"],
)
def test_a_yaml_file_that_stands_for_far_more_than_it_holds_is_refused(tmp_path, text, told):
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(Mistake, match=told):
        sample_files(tmp_path, Selection("validation", ("data.yaml",)))


def test_so_is_one_that_names_the_classes(project):
    project.write("names.yaml", f"{ALIASES}names: *l7")
    project.recipe(f'labels = "names.yaml"\n{wrapped()}')
    assert "over 1,000,000 values" in project.doit("package", status=3)


@pytest.mark.parametrize(
    ("shape", "told"), [((1, 45000, 45000), "over 1,000 MB"), ((10**12, 8, 8), "over 10,000,000 samples")]
)
def test_an_array_is_refused_by_its_header(built, shape, told):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(built / "data/holdout.npz", "w") as archive:
        archive.writestr("image.npy", header.getvalue())
    assert told in built.doit(status=3)


def test_an_archive_of_zeros_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (
        zipfile.ZipFile("archive.bin", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("m.onnx", "w") as file,
    ):
        for _ in range(25):
            file.write(bytes(10_000_000))
    with pytest.raises(Mistake, match="over 100 times its size"):
        archives.take_model(None, [".onnx"])
    assert not (tmp_path / "out").exists()


def test_a_log_over_the_limit_is_refused(project):
    with (project / "run.log").open("wb") as file:
        file.truncate(201_000_000)
    assert "run.log is over 200 MB" in project.modelmake("diagnose", "run.log", status=3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_line_in_a_long_log_keeps_its_number(project, encoding):
    found = "Inference timings in us: Init: 900, First inference: 5000, Warmup (avg): 4000, Inference (avg): 3800\r\n"
    project.write("run.log", ("a frame has cöme\r\r\n" * 100_000 + found).encode(encoding))
    (run,) = json.loads(project.modelmake("diagnose", "run.log", "--json"))["runs"]
    assert (run["first_line"], run["latency_ms"]) == (100_001, 3.8)


def test_diagnose_ends_quietly_on_sigterm(project):
    with (project / "run.log").open("wb") as file:
        file.write(b"Loaded model m.tflite\n" * 4_000_000)
    reading = project.start("diagnose", "run.log", program="modelmake", stdin=subprocess.DEVNULL)
    wait_for(lambda: has_begun_to_read(reading.pid, project / "run.log"))
    reading.send_signal(signal.SIGTERM)
    assert (reading.communicate()[0], reading.returncode) == ("", 128 + signal.SIGTERM)


def has_begun_to_read(pid, path):
    with suppress(OSError):
        number = next((each.name for each in Path(f"/proc/{pid}/fd").iterdir() if each.resolve() == path), None)
        return number and int(Path(f"/proc/{pid}/fdinfo/{number}").read_text().split()[1]) > 200_000


def test_every_log_pattern_has_a_cue_that_lets_unrelated_lines_be_skipped():
    assert [each.regex for each in knowledge().patterns if not each.rule.within and each.cue in "a 1: b, c."] == []
