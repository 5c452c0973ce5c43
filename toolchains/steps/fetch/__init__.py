"""Gets a source that is not a model in the project: from the hub, from a URL, or out of an archive."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from toolchains.action import Action, Input, Packed, Result, Worker
from toolchains.driver import Job, Model, Original
from toolchains.envs.pins import Environment
from toolchains.formats import formats
from toolchains.formats.kinds import HUB_FOLDER
from toolchains.registry import drivers

ENVIRONMENT = Environment("download", Path(__file__).with_name("pins.txt"), megabytes=20, memory_mb=200)

_NETWORK = (
    *(name for scheme in ("http", "https", "all", "no") for name in (f"{scheme}_proxy", f"{scheme}_proxy".upper())),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)
_HUB = ("HF_ENDPOINT", "HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT")


def _worker(module: str, function: str) -> Worker:
    """It tells a file's kind by the formats' handlers, to which no import leads."""
    names = (each.name for each in formats().values())
    return Worker(f"{__name__}.{module}", function, tuple(f"toolchains.formats.{name}" for name in names))


def _variables(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in (*_NETWORK, *names) if name in os.environ}


def _model_suffixes() -> list[str]:
    return sorted(suffix for _, each in drivers() if each.describe for suffix in each.suffixes if suffix[-1] != "/")


def name_in(url: str) -> str:
    return posixpath.basename(unquote(urlsplit(url).path))


def url_action(url: str, digest: str | None) -> Action:
    """Without a digest, it takes whatever the server has."""
    worker = _worker("downloads", "download")
    options = {"url": url, "name": name_in(url), "digest": digest}
    netrc = {"NETRC": os.environ.get("NETRC") or os.path.expanduser("~/.netrc")}
    return Action("download", ENVIRONMENT, worker, {}, ("file",), options, "source", _variables() | netrc)


def from_url(job: Job, url: str, digest: str) -> Model:
    result = job.run(url_action(url, digest))
    return Model(result.outputs["file"], result.data["suffix"])


def hub_action(function: str, options: Mapping[str, object], *outputs: str) -> Action:
    home = os.environ.get("HF_HOME") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    login = {"HF_TOKEN_PATH": os.path.expanduser(os.environ.get("HF_TOKEN_PATH") or f"{home}/token")}
    worker = _worker("downloads", function)
    return Action("download", ENVIRONMENT, worker, {}, outputs, options, "source", _variables(*_HUB) | login)


def from_hub(job: Job, repository: str, revision: str, file: str | None) -> Model:
    where = {"repository": repository, "revision": revision}
    if not file:
        return Model(Packed.of(job.run(hub_action("checkpoint", where, "files.tar")).outputs["files.tar"]), HUB_FOLDER)

    def beside(job: Job, names: Sequence[str]) -> Input:
        wanted = {**where, "folder": posixpath.dirname(file), "names": list(names)}
        return Packed.of(job.run(hub_action("gather", wanted, "files.tar")).outputs["files.tar"])

    result = job.run(hub_action("one_file", {**where, "file": file}, "file"))
    return Model(result.outputs["file"], result.data["suffix"], original=Original(beside))


def unpacked(job: Job, archive: Model, file: str | None) -> Model:
    """Takes the model of that name out of the archive, or else its only one."""

    def run(job: Job, function: str, **options: object) -> Result:
        worker, inputs = _worker("archives", function), {"archive.bin": archive.file}
        return job.run(Action("unpack", ENVIRONMENT, worker, inputs, ("out",), options, "source"))

    found = run(job, "take_model", file=file, suffixes=_model_suffixes())
    product, suffix, folder = found.outputs["out"], found.data["suffix"], posixpath.dirname(found.data["name"])

    def beside(job: Job, names: Sequence[str]) -> Input:
        return Packed.of(run(job, "gather", folder=folder, names=list(names)).outputs["out"])

    return Model(Packed.of(product) if suffix.endswith("/") else product, suffix, original=Original(beside))
