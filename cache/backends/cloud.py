"""Reaches S3, GCS, Azure and read-only HTTP through obstore, and finds each provider's credentials."""

import base64
import configparser
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from obstore import exceptions
from obstore.store import from_url

from cache.backends import BackendError, Refused, Stored

_PART = 5 << 20  # the least that S3 takes
_PARTS_AT_ONCE = 2
_LEAST_CHUNK = 64 << 10
_AWS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_")
_GOOGLE = ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_BEARER_TOKEN")
_AZURE = (
    *(f"AZURE_STORAGE_{name}" for name in ("ACCOUNT_KEY", "ACCESS_KEY", "SAS_", "TOKEN", "CLIENT_SECRET")),
    *("AZURE_CLIENT_SECRET", "AZURE_FEDERATED_TOKEN_FILE", "AZURE_USE_AZURE_CLI"),
)
# Each key of AWS's files has a name in obstore, and variables that win over it.
_AWS_FILE_KEYS: dict[str, tuple[str, str | tuple[str, ...]]] = {
    "aws_access_key_id": ("access_key_id", "AWS_ACCESS_KEY_ID"),
    "aws_secret_access_key": ("secret_access_key", "AWS_ACCESS_KEY_ID"),
    "aws_session_token": ("session_token", "AWS_ACCESS_KEY_ID"),
    "region": ("region", ("AWS_REGION", "AWS_DEFAULT_REGION")),
    "endpoint_url": ("endpoint", "AWS_ENDPOINT"),
}


@contextmanager
def _translated() -> Iterator[None]:
    """Rewords obstore's errors, because they quote URLs and servers' replies, which may hold secrets."""
    try:
        yield
    except (FileNotFoundError, exceptions.AlreadyExistsError) as error:
        if re.search("NoSuchBucket|ContainerNotFound", str(error)):
            raise BackendError("names a bucket that does not exist") from None
        raise
    except (exceptions.BaseError, OSError, ValueError, NotImplementedError) as error:
        status = re.search(r"status code: (\d{3})", str(error))
        denied = isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError)
        if denied or (status and status[1] in ("401", "403")):
            raise Refused("refused the credentials") from None
        if status:
            raise BackendError(f"answered with HTTP status {status[1]}") from None
        if re.search("certificate", str(error), re.I):
            raise BackendError("has a certificate that this machine does not trust") from None
        if re.search("timed ?out", str(error), re.I):
            raise BackendError("did not answer in time") from None
        raise BackendError("cannot be reached, or broke off") from None
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # This is a Rust panic, whose class cannot be imported.
            raise
        raise BackendError("has an endpoint, a region or a credential that cannot be sent") from None


class CloudBackend:
    def __init__(self, url: str, timeout: float, machine_role: bool) -> None:
        parts = urlsplit(url)
        self._read_only = parts.scheme in ("http", "https")
        client: dict[str, Any] = {
            "allow_http": True,  # only an address that the user wrote can be plain HTTP
            "connect_timeout": timedelta(seconds=timeout / 2),
            "read_timeout": timedelta(seconds=timeout),
            "timeout": timedelta(days=1),
        }
        retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=timeout / 4)}
        try:
            if self._read_only:
                self._store = _http_store(url, client, retries)
            else:
                settings: Any = settings_for(parts.scheme, machine_role)
                self._store = from_url(url, config=settings, client_options=client, retry_config=retries)  # type: ignore[call-overload]
        except (exceptions.BaseError, OSError, ValueError):
            raise BackendError("cannot be opened: its URL, account or credentials are incomplete") from None

    def stat(self, path: str) -> Stored | None:
        with suppress(FileNotFoundError), _translated():
            return _stored(self._store.head(path))
        return None

    def read(self, path: str) -> Iterator[bytes]:
        with _translated():
            yield from map(bytes, self._store.get(path).stream(min_chunk_size=_LEAST_CHUNK))

    def write(self, path: str, chunks: Iterable[bytes], size: int, overwrite: bool) -> bool:
        self._may_write()
        whole = size <= _PART or not overwrite
        try:
            with _translated():
                self._store.put(
                    path,
                    b"".join(chunks) if whole else iter(chunks),
                    mode="overwrite" if overwrite else "create",
                    use_multipart=not whole,
                    chunk_size=_PART,
                    max_concurrency=_PARTS_AT_ONCE,
                )
        except exceptions.AlreadyExistsError:
            return False
        except FileNotFoundError:
            raise BackendError("names a bucket that does not exist") from None
        return True

    def delete(self, path: str) -> None:
        self._may_write()
        with suppress(FileNotFoundError), _translated():
            self._store.delete(path)

    def list(self, folder: str) -> Iterator[Stored]:
        if self._read_only:
            raise Refused("is plain HTTP, which cannot be listed")
        with suppress(FileNotFoundError), _translated():
            for batch in self._store.list(folder, chunk_size=1000):
                yield from map(_stored, batch)

    def _may_write(self) -> None:
        if self._read_only:
            raise Refused("is plain HTTP, which is read-only")


def _http_store(url: str, client: Any, retries: Any) -> Any:
    from obstore.store import HTTPStore  # `from_url` would take some hosts' https:// for a cloud API

    parts = urlsplit(url)
    if token := os.environ.get("MODELMAKE_REMOTE_TOKEN", "").strip():
        client["default_headers"] = {"Authorization": f"Bearer {token}"}
    elif parts.username:
        pair = unquote(f"{parts.username}:{parts.password or ''}").encode()
        client["default_headers"] = {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return HTTPStore.from_url(bare, client_options=client, retry_config=retries)


def _stored(meta: Any) -> Stored:
    return Stored(meta["path"], meta["size"], meta["last_modified"].timestamp())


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
    """Strips the providers' variables, since obstore crashes on the newline that a pasted secret ends with."""
    for name, value in os.environ.items():
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_")):
            os.environ[name] = value.strip()
            if name.startswith(("AWS_ENDPOINT", "AZURE_STORAGE_ENDPOINT")) and value.strip() and "://" not in value:
                raise BackendError(f"needs http:// or https:// at the start of {name}")


def settings_for(scheme: str, machine_role: bool) -> dict[str, str | bool]:
    """Gives the settings that obstore does not find in the environment by itself.

    Given no credentials, a cloud client asks the instance-metadata address, which on a laptop only wastes time. So if
    we find none, requests go unsigned, unless the user has said that this machine has a role.
    """
    _tidy_variables()
    settings: dict[str, str | bool] = {}
    if scheme == "s3":
        settings |= _aws_profile()
        found = "access_key_id" in settings or _is_set(_AWS)
    elif scheme == "gs":
        found = _is_set(_GOOGLE) or (Path.home() / ".config/gcloud/application_default_credentials.json").exists()
    else:
        found = _is_set(_AZURE)
    return settings if found or machine_role else settings | {"skip_signature": True}
