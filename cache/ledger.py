"""Keeps small JSON values from one run to the next, in SQLite. Losing them must cost only time."""

import json
import sqlite3
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

# The format's version is in the table's name, so that releases can share a file.
_TABLE = "rows_v1"


def _connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=10, check_same_thread=False)
    db.execute("PRAGMA journal_mode=WAL")
    db.execute("PRAGMA synchronous=NORMAL")
    db.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE} (kind TEXT, key BLOB, value TEXT, PRIMARY KEY (kind, key))")
    return db


def _raw(key: str) -> bytes:
    # A file's name need not be valid Unicode.
    return key.encode("utf-8", "surrogateescape")


class Ledger:
    """Finds a row by its kind and key, and writes each change at once. Threads and processes may share a file."""

    def __init__(self, path: Path | None) -> None:
        """With no path, rows last for this run only."""
        self._path = path or ":memory:"
        self._lock = threading.Lock()
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._db = _connect(self._path)
        except (OSError, sqlite3.Error) as error:
            self._db = self._reconnect(error)

    def get(self, kind: str, key: str) -> Any:
        rows = self._execute(f"SELECT value FROM {_TABLE} WHERE kind=? AND key=?", [(kind, _raw(key))])
        with suppress(ValueError):
            return json.loads(rows[0][0]) if rows else None

    def items(self, kind: str) -> dict[str, Any]:
        rows = self._execute(f"SELECT key, value FROM {_TABLE} WHERE kind=?", [(kind,)])
        try:
            values = json.loads(f"[{','.join(value for _, value in rows)}]")  # one call is several times faster
            return {key.decode("utf-8", "surrogateescape"): each for (key, _), each in zip(rows, values, strict=True)}
        except (TypeError, ValueError):
            return {}

    def keys(self, kind: str) -> list[str]:
        rows = self._execute(f"SELECT key FROM {_TABLE} WHERE kind=?", [(kind,)])
        return [key.decode("utf-8", "surrogateescape") for (key,) in rows]

    def put(self, kind: str, rows: Mapping[str, Any]) -> None:
        values = [(kind, _raw(key), json.dumps(value)) for key, value in rows.items()]
        self._execute(f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?, ?)", values)

    def remove(self, kind: str, keys: Iterable[str]) -> None:
        self._execute(f"DELETE FROM {_TABLE} WHERE kind=? AND key=?", [(kind, _raw(key)) for key in keys])

    def _execute(self, statement: str, arguments: list[Any]) -> list[Any]:
        """Runs the statement once per tuple of arguments, in one transaction."""
        with self._lock:
            try:
                with self._db:
                    return [row for each in arguments for row in self._db.execute(statement, each)]
            except sqlite3.Error as error:
                self._db = self._reconnect(error)
                return []

    def _reconnect(self, error: Exception) -> sqlite3.Connection:
        """Replaces a damaged file. If it is only read-only, full or busy, this run keeps its rows in memory."""
        if not isinstance(error, OSError | sqlite3.OperationalError):
            with suppress(OSError, sqlite3.Error):
                for suffix in ("", "-wal", "-shm"):
                    Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                return _connect(self._path)
        return _connect(":memory:")
