"""What one tool run produced, and its stored form."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cache.digest import ActionKey, Digest, digest_json

FORMAT = 1

_DIGEST = re.compile(r"[0-9a-f]{32}")
_PLAIN_NAME = re.compile(r"(?!\.\.?\Z)[^/\\:\0]+")


class DamagedEntry(Exception):
    pass


class NewerEntry(Exception):
    """Written by a later release."""


@dataclass(frozen=True)
class Blob:
    digest: Digest
    size: int


@dataclass(frozen=True)
class Entry:
    key: ActionKey
    outputs: Mapping[str, Blob]
    data: Mapping[str, Any]
    """The worker's report."""
    log: Blob
    platform: str
    """Where the tool ran: recorded, not keyed."""

    @property
    def blobs(self) -> list[Blob]:
        return [*self.outputs.values(), self.log]

    def to_json(self) -> dict[str, Any]:
        body = {
            "key": self.key,
            "outputs": {name: vars(blob) for name, blob in self.outputs.items()},
            "data": self.data,
            "log": vars(self.log),
            "platform": self.platform,
        }
        return {"format": FORMAT, "checksum": digest_json(body), "entry": body}


def _blob(value: Any) -> Blob:
    if not _DIGEST.fullmatch(value["digest"]) or type(value["size"]) is not int:
        raise ValueError("not a blob")
    return Blob(value["digest"], value["size"])


def from_json(stored: Any) -> Entry:
    """Trusts nothing: whatever comes back names only blobs, and files within one folder."""
    try:
        if stored["format"] > FORMAT:
            raise NewerEntry
        body = stored["entry"]
        if stored["format"] != FORMAT or stored["checksum"] != digest_json(body):
            raise ValueError("wrong checksum")
        if not isinstance(body["data"], dict) or not all(map(_PLAIN_NAME.fullmatch, body["outputs"])):
            raise ValueError("wrong contents")
        outputs = {name: _blob(blob) for name, blob in body["outputs"].items()}
        return Entry(body["key"], outputs, body["data"], _blob(body["log"]), str(body["platform"]))
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise DamagedEntry(str(error)) from error


def parse(raw: bytes) -> Entry:
    try:
        return from_json(json.loads(raw))
    except (ValueError, RecursionError) as error:
        raise DamagedEntry(str(error)) from error
