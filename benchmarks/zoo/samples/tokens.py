"""Makes the samples of models that read integer tokens."""

import json
import re
import sysconfig
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from benchmarks.zoo.models import ROOT
from benchmarks.zoo.samples.split import Split

_TYPES = {
    **{f".{name}": name for name in ("c", "css", "csv", "html", "jpeg", "json", "npy", "png", "rst", "svg", "toml")},
    **{".f90": "fortran", ".gz": "gzip", ".js": "javascript", ".md": "markdown", ".onnx": "onnx", ".proto": "proto"},
    **{".py": "python", ".sh": "shell", ".so": "elf", ".xml": "xml", ".yaml": "yaml"},
}
"""The model's name for the type of a file with each suffix."""
_LEAST_BYTES = 300
_SENTENCE_TOKENS = 128


def _ends(file: Path, config: dict[str, int]) -> list[int]:
    """As Magika does, it takes a block from each end, strips its outer white space, and pads in the middle."""
    data, block = file.read_bytes(), config["block_size"]
    start, end = data[:block].lstrip()[: config["beg_size"]], data[-block:].rstrip()[-config["end_size"] :]
    lacking = config["beg_size"] + config["end_size"] - len(start) - len(end)
    return [*start, *[config["padding_token"]] * lacking, *end]


def files(split: Split) -> None:
    """Takes the installed packages' files, a type at a time in turn. Each label is generated from the file's suffix."""
    config = json.loads(split.folders.in_wheel(split.model).with_name("config.min.json").read_text())
    found: dict[str, list[Path]] = {}
    for file in sorted(Path(sysconfig.get_path("purelib")).rglob("*.*")):
        if file.suffix in _TYPES and file.is_file() and file.stat().st_size >= _LEAST_BYTES:
            found.setdefault(file.suffix, []).append(file)
    turns = zip_longest(*(split.choose(split.half_of(each)) for each in found.values()))
    chosen = list(filter(None, chain.from_iterable(turns)))[: split.count]
    np.savez(
        split.path(f"{split.name}.npz"),
        bytes=np.array([_ends(file, config) for file in chosen], np.int32),
        labels=[config["target_labels_space"].index(_TYPES[file.suffix]) for file in chosen],
    )


def sentences(split: Split) -> None:
    """Takes the manual's sentences that are only words, and encodes them with the model's own tokenizer."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    model, downloads = split.model, split.folders.work / "hub"
    tokenizer = Tokenizer.from_file(
        hf_hub_download(model.hub, "tokenizer.json", revision=model.revision, cache_dir=downloads)
    )
    tokenizer.enable_truncation(_SENTENCE_TOKENS)
    tokenizer.enable_padding(length=_SENTENCE_TOKENS)
    manual = " ".join(word for page in sorted(ROOT.glob("docs/*.md")) for word in page.read_text("utf-8").split())
    plain = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,']{40,}\.", manual)))
    encoded = tokenizer.encode_batch(split.choose(split.half_of(plain)))
    np.savez(
        split.path(f"{split.name}.npz"),
        input_ids=np.array([each.ids for each in encoded], np.int32),
        attention_mask=np.array([each.attention_mask for each in encoded], np.int32),
        token_type_ids=np.array([each.type_ids for each in encoded], np.int32),
    )
