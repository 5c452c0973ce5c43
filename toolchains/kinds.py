"""Tells from its first bytes that a model file is not what its name says, before a tool is installed for it."""

from pathlib import Path

# Offset, magic bytes, what they show, and the suffixes that suit them.
_MAGIC: tuple[tuple[int, bytes, str, tuple[str, ...]], ...] = (
    (4, b"TFL3", "a TFLite model", (".tflite",)),
    (0, b"\x89HDF\r\n", "an HDF5 file", (".h5", ".hdf5", ".keras")),
    (0, b"PK\x03\x04", "a zip archive (as .keras and PyTorch files are)", (".keras",)),
    (0, b"\x08", "an ONNX model or another protobuf file", (".onnx",)),
    (0, b"\x89PNG", "a PNG image", ()),
    (0, b"\xff\xd8\xff", "a JPEG image", ()),
    (0, b"\x93NUMPY", "a NumPy array", ()),
    (0, b"\x1f\x8b", "a gzip archive", ()),
    (0, b"\x80\x02", "a Python pickle", ()),
    (0, b"<", "a web page or other markup", ()),
)
_LFS = b"version https://git-lfs"
_KNOWN = {suffix for *_, suffixes in _MAGIC for suffix in suffixes}


def what_it_is(head: bytes) -> str | None:
    """By a file's first bytes."""
    if head.startswith(_LFS):
        return "a Git LFS pointer"
    return next((kind for offset, magic, kind, _ in _MAGIC if head.startswith(magic, offset)), None)


def wrong_kind(path: Path) -> str | None:
    """The cause and the fix, to follow the file's name. None where the bytes prove nothing."""
    if path.is_dir():
        return None
    with path.open("rb") as file:
        head = file.read(64)
    suffix = path.suffix.lower()
    if not head:
        return "is empty.\nFix: export or download it again"
    if head.startswith(_LFS):
        return "is a Git LFS pointer, not the model.\nFix: git lfs pull"
    if suffix not in _KNOWN:
        return None
    for offset, magic, kind, suffixes in _MAGIC:
        if head.startswith(magic, offset):
            if suffix in suffixes:
                return None
            rename = f"rename it to end in {suffixes[0]} if it is one, or " if suffixes else ""
            return f"is not a {suffix} model: it starts like {kind}.\nFix: {rename}point [source] path at the model"
    return None
