"""An entry records what one tool run produced. Its files are stored apart from it, as blobs."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from cache.digest import ActionKey, Digest, digest_json

FORMAT = 1
LARGEST = 16 << 20
"""A stored entry of more bytes than this is junk."""

_DIGEST = re.compile(r"[0-9a-f]{32}")
_PLAIN_NAME = re.compile(r"(?!\.\.?\Z)[^/\\:\0]+")


class DamagedEntry(Exception):
    pass


class NewerEntry(Exception):
    """A later release of modelmake wrote the entry."""


class Miss(Enum):
    """Why a store has no entry for a key."""

    ABSENT = "absent"
    DAMAGED = "damaged"
    NEWER = "newer"


@dataclass(frozen=True)
class Blob:
    digest: Digest
    size: int


@dataclass(frozen=True)
class Entry:
    key: ActionKey
    outputs: Mapping[str, Blob]
    data: Mapping[str, Any]
    """This is the report that the worker returned."""
    log: Blob
    platform: str
    """The platform on which the tool ran is recorded here, but is not part of the key."""
    private: tuple[str, ...] = ()
    """These outputs hold users' data, so only their digests leave this machine."""
    shareable: bool = True
    """If this is false, nothing of the result leaves this machine, not even the entry."""
    log_is_shared: bool | None = None
    """Unless this is true, a remote gets a notice in place of the log. It is None if the stored entry lacks it."""

    @property
    def blobs(self) -> list[Blob]:
        return [*self.outputs.values(), self.log]

    @property
    def private_blobs(self) -> list[Blob]:
        return [blob for name, blob in sorted(self.outputs.items()) if name in self.private]

    @property
    def shared_blobs(self) -> list[Blob]:
        public = (blob for name, blob in self.outputs.items() if name not in self.private)
        return list(dict.fromkeys([*public, self.log]))

    def differences(self, other: "Entry") -> list[str]:
        """Names the outputs that differ, and adds "report" if the data differs. Logs do not count."""
        ours, theirs = self.outputs, other.outputs
        names = [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]
        return names + ["report"] * (self.data != other.data)

    def encode(self) -> bytes:
        return json.dumps(self.to_json()).encode()

    def to_json(self) -> dict[str, Any]:
        body = {
            "key": self.key,
            "outputs": {name: vars(blob) for name, blob in self.outputs.items()},
            "data": self.data,
            "log": vars(self.log),
            "platform": self.platform,
            "private": list(self.private),
            "shareable": self.shareable,
        } | ({} if self.log_is_shared is None else {"log_is_shared": self.log_is_shared})
        return {"format": FORMAT, "checksum": digest_json(body), "entry": body}


def _blob(value: Any) -> Blob:
    if not _DIGEST.fullmatch(value["digest"]) or type(value["size"]) is not int:
        raise ValueError("not a blob")
    return Blob(value["digest"], value["size"])


def from_json(stored: Any) -> Entry:
    """Treats `stored` as untrusted, so the entry can name only real digests and files within one folder."""
    try:
        if stored["format"] > FORMAT:
            raise NewerEntry
        body = stored["entry"]
        if stored["format"] != FORMAT or stored["checksum"] != digest_json(body):
            raise ValueError("wrong checksum")
        if not isinstance(body["data"], dict) or not all(map(_PLAIN_NAME.fullmatch, body["outputs"])):
            raise ValueError("wrong contents")
        outputs = {name: _blob(blob) for name, blob in body["outputs"].items()}
        sharing = tuple(map(str, body["private"])), body["shareable"] is True
        log_is_shared = body["log_is_shared"] is True if "log_is_shared" in body else None
        return Entry(
            body["key"], outputs, body["data"], _blob(body["log"]), str(body["platform"]), *sharing, log_is_shared
        )
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise DamagedEntry(str(error)) from error


def parse(raw: bytes, key: ActionKey) -> Entry | Miss:
    """Reads the file that a store has for that key. Another key's entry counts as damage."""
    try:
        entry = from_json(json.loads(raw))
    except NewerEntry:
        return Miss.NEWER
    except (DamagedEntry, ValueError, RecursionError):
        return Miss.DAMAGED
    return entry if entry.key == key else Miss.DAMAGED
