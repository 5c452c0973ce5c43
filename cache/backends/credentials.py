"""Each provider's settings, from the environment and its usual files.

Given no credentials, a cloud client asks the instance-metadata address, which on a laptop only wastes time.
So with none in sight requests go unsigned, unless the user has said that this machine has a role.
"""

import configparser
import os
from pathlib import Path
from typing import Any

from cache.backends import BackendError

_AWS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_")
_GOOGLE = ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_BEARER_TOKEN")
_AZURE = (
    *(f"AZURE_STORAGE_{name}" for name in ("ACCOUNT_KEY", "ACCESS_KEY", "SAS_", "TOKEN", "CLIENT_SECRET")),
    *("AZURE_CLIENT_SECRET", "AZURE_FEDERATED_TOKEN_FILE", "AZURE_USE_AZURE_CLI"),
)
# Each with the name that obstore gives it, and the variables that win over it.
_AWS_FILE_KEYS: dict[str, tuple[str, str | tuple[str, ...]]] = {
    "aws_access_key_id": ("access_key_id", "AWS_ACCESS_KEY_ID"),
    "aws_secret_access_key": ("secret_access_key", "AWS_ACCESS_KEY_ID"),
    "aws_session_token": ("session_token", "AWS_ACCESS_KEY_ID"),
    "region": ("region", ("AWS_REGION", "AWS_DEFAULT_REGION")),
    "endpoint_url": ("endpoint", "AWS_ENDPOINT"),
}


def _is_set(prefixes: str | tuple[str, ...]) -> bool:
    return any(value and name.startswith(prefixes) for name, value in os.environ.items())


def _aws_profile() -> dict[str, str]:
    profile = os.environ.get("AWS_PROFILE") or "default"
    found: dict[str, str] = {}
    for variable, name, section in (
        ("AWS_CONFIG_FILE", "config", profile if profile == "default" else f"profile {profile}"),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials", profile),
    ):
        path = os.environ.get(variable) or Path.home() / ".aws" / name
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):  # its message would quote the line
            raise BackendError(f"needs {path}, which is not a readable INI file") from None
        found |= parser[section] if parser.has_section(section) else {}
    return {key: found[name] for name, (key, wins) in _AWS_FILE_KEYS.items() if name in found and not _is_set(wins)}


def _tidy_variables() -> None:
    """obstore reads these by itself, and crashes on the newline that a pasted secret ends with."""
    for name, value in os.environ.items():
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_")):
            os.environ[name] = value.strip()
            if name.startswith(("AWS_ENDPOINT", "AZURE_STORAGE_ENDPOINT")) and value.strip() and "://" not in value:
                raise BackendError(f"needs http:// or https:// at the start of {name}")


def settings_for(scheme: str, machine_role: bool) -> dict[str, Any]:
    """What obstore does not find in the environment by itself."""
    _tidy_variables()
    settings: dict[str, Any] = {}
    if scheme == "s3":
        settings |= _aws_profile()
        found = "access_key_id" in settings or _is_set(_AWS)
    elif scheme == "gs":
        found = _is_set(_GOOGLE) or (Path.home() / ".config/gcloud/application_default_credentials.json").exists()
    else:
        found = _is_set(_AZURE)
    return settings if found or machine_role else settings | {"skip_signature": True}
