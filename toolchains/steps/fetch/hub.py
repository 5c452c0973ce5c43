"""Downloads from the Hugging Face hub."""

from __future__ import annotations

import difflib
import fnmatch
import posixpath
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from toolchains import packing
from toolchains.errors import Mistake, ToolFailure, brief
from toolchains.kinds import checked_suffix

_SETTINGS = ("config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json")
_WEIGHTS = (
    ("model.safetensors",),
    ("model.safetensors.index.json", "model-*-of-*.safetensors"),
    ("pytorch_model.bin",),
    ("pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"),
)
"""The forms that a checkpoint comes in, the best first."""
_MODELS = (".onnx", ".tflite", ".pt", ".pt2", ".h5", ".keras")
_LOGIN = "If it is private or gated, accept its terms on the hub, and set HF_TOKEN or run `hf auth login`"


@contextmanager
def _asking(repository: str, revision: str) -> Iterator[None]:
    disable_progress_bars()
    try:
        yield
    except errors.RevisionNotFoundError:
        fix = "check revision in [source], or run `modelmake lock`"
        raise Mistake(f'{repository} has no revision "{revision}".\nFix: {fix}') from None
    except (Mistake, ToolFailure):
        raise
    except Exception as error:  # those of its HTTP clients share no base
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise Mistake(f"the hub does not give {repository} ({status}).\nFix: check its name. {_LOGIN}") from None
        fix = "check the network, HF_ENDPOINT and HF_HUB_OFFLINE"
        raise ToolFailure(f"{repository} cannot be downloaded: {brief(error)}\nFix: {fix}") from None


def _listing(repository: str, revision: str) -> tuple[str, list[str]]:
    with _asking(repository, revision):
        about = huggingface_hub.model_info(repository, revision=revision, timeout=60)
    return str(about.sha), sorted(each.rfilename for each in about.siblings or ())


def _get(repository: str, revision: str, name: str, files: Sequence[str]) -> Path:
    if name not in files:
        close = difflib.get_close_matches(name, files, 1)
        hint = f' Did you mean "{close[0]}"?' if close else "\nFix: check the name on the hub"
        raise Mistake(f'{repository} has no file "{name}".{hint}')
    with _asking(repository, revision):
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision, local_dir="got"))


def resolve(repository: str, revision: str) -> dict[str, Any]:
    return {"revision": _listing(repository, revision)[0]}


def one_file(repository: str, revision: str, file: str) -> dict[str, Any]:
    shutil.move(_get(repository, revision, file, _listing(repository, revision)[1]), "file")
    return {"suffix": checked_suffix(Path("file"), file, f"{repository}/{file}")}


def gather(repository: str, revision: str, folder: str, names: Sequence[str]) -> None:
    files = _listing(repository, revision)[1]
    packing.pack_files(
        "files.tar", {name: _get(repository, revision, posixpath.join(folder, name), files) for name in names}
    )


def checkpoint(repository: str, revision: str) -> None:
    """Its settings, and its weights in one form. No code."""
    files = _listing(repository, revision)[1]
    form = next((each for each in _WEIGHTS if each[0] in files), ())
    if "config.json" not in files or not form:
        models = [name for name in files if name.endswith(_MODELS)]
        fix = f"set file in [source] to one of {', '.join(models[:12])}" if models else "name a repository that has one"
        raise Mistake(f"{repository} has no timm or Transformers checkpoint.\nFix: {fix}")
    names = [name for pattern in (*_SETTINGS, *form) for name in fnmatch.filter(files, pattern)]
    packing.pack_files("files.tar", {name: _get(repository, revision, name, files) for name in names})
