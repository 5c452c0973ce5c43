"""S3, GCS, Azure and read-only HTTP, through obstore."""

import base64
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from urllib.parse import unquote, urlsplit

from obstore import exceptions
from obstore.store import from_url

from cache.backends import BackendError, Refused, Stored
from cache.backends.credentials import settings_for

_PART = 5 << 20  # the least that S3 takes
_PARTS_AT_ONCE = 2
_LEAST_CHUNK = 64 << 10


@contextmanager
def _translated() -> Iterator[None]:
    """In words of our own, because obstore's quote URLs and servers' replies, which may hold secrets."""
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
        if type(error).__name__ != "PanicException":  # Rust's, which cannot be imported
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
