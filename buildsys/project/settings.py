"""`modelmake.toml`, and the environment variables that win over it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from buildsys.project import documents
from buildsys.project.documents import Layer, Layers
from buildsys.project.problems import Problems
from buildsys.project.validation import validate
from toolchains.options import ProjectPath, Table

FILE = "modelmake.toml"


class CacheTable(Table):
    dir: ProjectPath | None = Field(None, description="For results. MODELMAKE_CACHE_DIR wins.")
    envs_dir: ProjectPath | None = Field(None, description="For tools. MODELMAKE_ENVS_DIR wins.")


class SdkTable(Table):
    path: ProjectPath = Field(description="The folder that it is installed in.")


class SettingsFile(Table):
    cache: CacheTable = CacheTable.model_construct()
    sdk: dict[str, SdkTable] = {}


@dataclass(frozen=True)
class Settings:
    cache_dir: Path
    envs_dir: Path
    sdks: Mapping[str, str]


def _folder(root: Path, variable: str, stated: str | None, name: str) -> Path:
    if chosen := os.environ.get(variable) or stated:
        return root / os.path.expanduser(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("modelmake") / name


def load(root: Path, problems: Problems) -> Settings:
    stated = SettingsFile.model_construct()
    if os.path.lexists(root / FILE) and (document := documents.load(root / FILE, FILE, problems)):
        stated = validate(SettingsFile, Layers((Layer(document),)), problems) or stated
    return Settings(
        _folder(root, "MODELMAKE_CACHE_DIR", stated.cache.dir, "cache"),
        _folder(root, "MODELMAKE_ENVS_DIR", stated.cache.envs_dir, "envs"),
        {name: os.path.expanduser(sdk.path) for name, sdk in stated.sdk.items()},
    )
