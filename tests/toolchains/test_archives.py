import io
import tarfile
import zipfile
from pathlib import Path

import pytest

from toolchains import packing
from toolchains.errors import Mistake, ToolFailure
from toolchains.steps.fetch import archives

ONNX = b"\x08model"


@pytest.fixture(autouse=True)
def _in_a_workers_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def as_zip(files):
    with zipfile.ZipFile("archive.bin", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def as_tar(files):
    """Text in place of bytes makes a link."""
    with tarfile.open("archive.bin", "w:xz") as tar:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            if isinstance(content, str):
                header.type, header.linkname, content = tarfile.SYMTYPE, content, b""
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))


def take(file=None):
    return archives.take_model(file, [".onnx", ".tflite"])


@pytest.mark.parametrize("pack", [as_zip, as_tar])
def test_the_only_model_is_found_among_litter(pack):
    pack({"./v1\\Net.ONNX": ONNX, "README": b"hi", "__MACOSX/v1/._Net.ONNX": b"junk"})
    assert take() == {"name": "v1/Net.ONNX", "suffix": ".onnx"} and Path("out").read_bytes() == ONNX


def test_a_saved_model_comes_out_as_a_folder():
    as_tar({"m/saved_model.pb": b"graph", "m/variables/v": b"weights", "notes": b""})
    assert take() == {"name": "m", "suffix": "/"}
    packing.unpack(Path("out"), Path("got"))
    assert {str(each): each.read_bytes() for each in Path("got").rglob("*") if each.is_file()} == {
        "got/saved_model.pb": b"graph",
        "got/variables/v": b"weights",
    }


@pytest.mark.parametrize(
    ("pack", "files", "file", "message"),
    [
        (as_zip, {"../m.onnx": ONNX}, None, "points outside it"),
        (as_tar, {"m.onnx": ONNX, "/x": b""}, None, "points outside it"),
        (as_tar, {"m.onnx": "../other"}, None, "is a link or a device"),
        (as_zip, {"a.onnx": ONNX, "b.onnx": ONNX}, None, "holds 2 models: a.onnx, b.onnx"),
        (as_zip, {"a.txt": b""}, None, "no file that is named as a model"),
        (as_zip, {"v1/net.onnx": ONNX}, "net.onnx", 'Did you mean "v1/net.onnx"'),
        (as_zip, {"m.onnx": b"version https://git-lfs"}, None, "Git LFS pointer"),
    ],
)
def test_a_bad_archive_is_refused_by_its_fault(pack, files, file, message, tmp_path):
    pack(files)
    with pytest.raises(Mistake, match=message):
        take(file)
    assert [each.name for each in tmp_path.iterdir()] == ["work"]


@pytest.mark.parametrize("pack", [as_zip, as_tar])
def test_a_truncated_archive_is_refused(pack):
    pack({"m.onnx": ONNX + bytes(range(256)) * 99})
    Path("archive.bin").write_bytes(Path("archive.bin").read_bytes()[:-90])
    with pytest.raises(Mistake, match="not a whole zip or tar"):
        take()


def test_an_archive_that_swells_past_the_limit_is_refused_unread(monkeypatch):
    monkeypatch.setattr(archives, "_MOST_GB", 0.001)
    as_zip({"m.onnx": bytes(2_000_000)})
    with pytest.raises(Mistake, match="holds over"):
        take()
    assert not Path("out").exists()


def test_a_cached_folder_cannot_write_outside_itself():
    packing.pack("out", [("../escaped", 1, io.BytesIO(b"x"))])
    with pytest.raises(ToolFailure, match="not a file inside it"):
        packing.unpack(Path("out"), Path("got"))
    assert not Path("escaped").exists()
