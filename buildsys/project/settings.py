"""`modelmake.toml`, and the environment variables that win over it."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from buildsys.project import documents
from buildsys.project.cluster import ClusterTable
from buildsys.project.devices import DeviceTable
from buildsys.project.documents import Layer, Layers
from buildsys.project.problems import Place, Problems
from buildsys.project.units import parse_size
from buildsys.project.validation import validate
from cache.backends.address import SCHEMES, Address
from toolchains.errors import Mistake
from toolchains.options import Paths, ProjectPath, Table

FILE = "modelmake.toml"
T = TypeVar("T")
_SDK_VARIABLE = "MODELMAKE_SDK_"


def _location(text: str) -> str:
    """Never quotes it, since it may hold a password."""
    scheme, is_url, rest = text.strip().partition("://")
    if not is_url and re.match(r"[A-Za-z]\w+:/", text.strip()):
        raise ValueError("lacks a slash: a URL starts with SCHEME://")
    if not is_url:
        return text.strip()
    try:
        urlsplit(text.strip()).port  # noqa: B018
    except ValueError:
        raise ValueError("is not a valid URL.\nFix: percent-encode any / ? # [ or ] in its password") from None
    if scheme.lower() == "file":
        from urllib.request import url2pathname

        return url2pathname(urlsplit(text.strip()).path)
    if scheme.lower() not in SCHEMES or not rest.strip("/"):
        raise ValueError(f"is not a folder, or a URL that starts with {', '.join(f'{each}://' for each in SCHEMES)}")
    return f"{scheme.lower()}://{rest}"


def _public_location(text: str) -> str:
    if re.search(r"://.*[@?]", text):
        raise ValueError("seems to hold a secret, and this file is shared.\nFix: set MODELMAKE_REMOTE instead")
    return _location(text)


def _size_text(text: str) -> str:
    parse_size(text)
    return text


def _switch(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError(f'cannot be "{text}": expected 1 or 0')
    return text.lower() in ("1", "true", "yes", "on")


class CacheTable(Table):
    dir: ProjectPath | None = Field(None, description="For results. MODELMAKE_CACHE_DIR wins.")
    envs_dir: ProjectPath | None = Field(None, description="For tools. MODELMAKE_ENVS_DIR wins.")
    max_size: Annotated[str, AfterValidator(_size_text)] = Field("20 GB", description="Of the local cache.")
    remote: Annotated[str, AfterValidator(_public_location)] = Field(
        "", description="A folder, or an s3, gs, az, http or https URL. MODELMAKE_REMOTE wins."
    )
    remote_timeout: float = Field(7, ge=1, description="The seconds that a run may lose to the remote.")
    machine_role: bool = Field(False, description="Without other credentials, ask the cloud machine for some.")


class SdkTable(Table):
    path: ProjectPath | None = Field(None, description="A folder, a wheel or a Python. MODELMAKE_SDK_NAME wins.")
    command: list[str] = Field([], description="A prefix, such as a container's, behind which path lies.")
    env: list[str] = Field([], description="Environment variables to pass on, such as a licence server's.")
    ignore: Paths | None = Field(None, description="Patterns of its files that differ between installs.")


class SettingsFile(Table):
    private_samples: bool = Field(
        False, description="Keep your samples out of reports and packages. MODELMAKE_PRIVATE_SAMPLES wins."
    )
    cache: CacheTable = CacheTable.model_construct()
    sdk: dict[str, SdkTable] = {}
    device: dict[str, DeviceTable] = {}
    cluster: ClusterTable = ClusterTable.model_construct()


@dataclass(frozen=True)
class Settings:
    cache_dir: Path
    envs_dir: Path
    max_size: int
    remote: Address | None
    push: bool
    sdks: Mapping[str, SdkTable]
    private_samples: bool
    devices: Mapping[str, DeviceTable]
    cluster: ClusterTable

    def sdk_path(self, name: str) -> str | None:
        stated = self.sdks[name].path if name in self.sdks else None
        path = os.environ.get(sdk_variable(name)) or stated
        return os.path.expanduser(path) if path else None

    def sdk_command(self, name: str) -> list[str]:
        """A path from the environment is on this machine, unless the environment gives a prefix too."""
        if words := os.environ.get(f"{sdk_variable(name)}_COMMAND", "").strip():
            try:
                return shlex.split(words)
            except ValueError as error:
                raise Mistake(
                    f"{sdk_variable(name)}_COMMAND: {str(error).lower()}.\nFix: quote it as in a shell"
                ) from None
        return self.sdks[name].command if name in self.sdks and not os.environ.get(sdk_variable(name)) else []


def sdk_variable(name: str) -> str:
    return _SDK_VARIABLE + re.sub(r"\W", "_", name).upper()


def _folder(root: Path, variable: str, stated: str | None, name: str) -> Path:
    if chosen := os.environ.get(variable) or stated:
        return root / os.path.expanduser(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("modelmake") / name


def load(root: Path, problems: Problems) -> Settings:
    stated = SettingsFile.model_construct()
    if os.path.lexists(root / FILE) and (document := documents.load(root / FILE, FILE, problems)):
        stated = validate(SettingsFile, Layers((Layer(document),)), problems) or stated
    cache = stated.cache

    def variable(name: str, read: Callable[[str], T], default: T) -> T:
        try:
            return read(text) if (text := os.environ.get(name, "").strip()) else default
        except ValueError as error:
            problems.add(Place(name), str(error))
            return default

    location = variable("MODELMAKE_REMOTE", _location, cache.remote)
    cache_dir = _folder(root, "MODELMAKE_CACHE_DIR", cache.dir, "cache")
    location = "" if location.lower() == "off" else location
    if location and "://" not in location:
        location = str(root / os.path.expanduser(location))
        if cache_dir.resolve() == Path(location).resolve():
            message = "the remote is the local cache, which holds your samples.\nFix: give each a folder of its own"
            problems.add(Place("MODELMAKE_REMOTE" if os.environ.get("MODELMAKE_REMOTE") else FILE), message)
    return Settings(
        cache_dir,
        _folder(root, "MODELMAKE_ENVS_DIR", cache.envs_dir, "envs"),
        variable("MODELMAKE_CACHE_MAX_SIZE", parse_size, parse_size(cache.max_size)),
        Address(location, cache.remote_timeout, cache.machine_role) if location else None,
        variable("MODELMAKE_REMOTE_PUSH", _switch, False),
        stated.sdk,
        variable("MODELMAKE_PRIVATE_SAMPLES", _switch, stated.private_samples),
        stated.device,
        stated.cluster,
    )
