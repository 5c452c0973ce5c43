"""Each remote keeps a list of the results that a forced build has replaced.

A run that finds a result locally never asks the remote about it. So whoever replaces a result there also lists the old
one, and one small read tells everyone else which of their results to drop.
"""

import json
from collections.abc import Sequence
from contextlib import suppress

from cache.digest import digest_json
from cache.entry import Entry

FILE = "modelmake-withdrawn-v1.json"
"""The file is a JSON array of the results' fingerprints, oldest first."""
_MOST = 20_000


def fingerprint(entry: Entry) -> str:
    """Digests what the tool produced. As in `Entry.differences`, the log does not count."""
    return digest_json([entry.key, {name: blob.digest for name, blob in entry.outputs.items()}, entry.data])


def parse(raw: bytes) -> list[str]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(raw), list):
            return [each for each in found if isinstance(each, str)]
    return []


def amended(listed: Sequence[str], old: Entry | None, new: Entry) -> list[str]:
    """Adds the old result to the list, and takes the new one off it, since that may have been withdrawn before."""
    withdrawn = dict.fromkeys([*listed, *([fingerprint(old)] if old else ())])
    return [each for each in withdrawn if each != fingerprint(new)][-_MOST:]
