"""The load cache: results of pure functions, kept on disk under a digest of all their inputs.

Whatever goes wrong with the file, the result is worked out as if there were no cache.
"""

import contextlib
import hashlib
import os
import sys
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from lowtide.core.engines.patching import Patches
from lowtide.core.results.events import LoadCache

MOST_BYTES = 256 * 2**20
"""A larger file is deleted, and the loads that follow fill a new one."""
_MOST_UNSAVED_BYTES = 2**21
_SECONDS_TO_WAIT_FOR_A_WRITER = 1.0
_TABLE = (
    "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, crc INT, seconds REAL, data BLOB)"
)
_SIGNS = {"CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n", ".gitignore": "*\n"}
_EVERY_WARNING_RAISES = ("error", None, Warning, None, 0)
T = TypeVar("T")


class NotCachedError(Exception):
    """The function raised or warned. It must run the usual way, to do so again on every load."""


class Store:
    """With no folder, it keeps a result only until the next `save`."""

    def __init__(self, folder: str | None = None) -> None:
        self._file = folder and Path(folder, "loading", "entries-1.sqlite")
        self._salt = f"{sys.version} {sys.flags.optimize} {sys._xoptions}".encode()
        self._connection: Any = None
        self._unsaved: dict[str, tuple[int, float, bytes]] = {}
        self._unsaved_bytes = 0
        self._counts = LoadCache()
        if folder:
            # SQLite forbids a fork to use its parent's connection.
            os.register_at_fork(before=self.save, after_in_child=self.take_counts)

    def get(self, inputs: bytes, compute: Callable[[], bytes], use: Callable[[bytes], T]) -> T:
        """Call `use` with what `compute` gives, or gave earlier for the same inputs.

        A new result takes the same way as an old one, so that the two give the same objects.
        """
        started, key = time.process_time(), key_of(self._salt, inputs).hex()
        if found := self._unsaved.get(key) or self._read(key):
            self._counts.hits += 1
        else:
            found = self._unsaved[key] = _computed(key, compute)
            self._counts.misses += 1
            self._unsaved_bytes += len(found[2])
            if self._unsaved_bytes > _MOST_UNSAVED_BYTES:
                self.save()
        result = use(found[2])
        self._counts.seconds_saved += found[1] - (time.process_time() - started)
        return result

    def save(self) -> None:
        """Write the new results, and close the file."""
        rows = [(key, *entry) for key, entry in self._unsaved.items()]
        self._unsaved, self._unsaved_bytes = {}, 0
        if rows and self._file:
            with self._guarded(), self._connected() as connection:
                connection.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
        if self._connection:
            self._connection.close()
            self._connection = None

    def take_counts(self) -> LoadCache:
        taken, self._counts = self._counts, LoadCache()
        return taken

    def _read(self, key: str) -> tuple[int, float, bytes] | None:
        if self._file:
            with self._guarded():
                query = "SELECT crc, seconds, data FROM entries WHERE key = ?"
                for crc, seconds, data in self._connected().execute(query, [key]).fetchall():
                    if crc == _checksum(key, seconds, data):
                        return crc, seconds, data
        return None

    def _connected(self) -> Any:
        if not self._connection:
            # Some builds of Python lack it.
            import sqlite3

            assert self._file
            if not self._file.exists():
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                for name, text in _SIGNS.items():
                    (self._file.parent / name).write_text(text)
            elif self._file.stat().st_size > MOST_BYTES:
                self._file.unlink()
            self._connection = sqlite3.connect(self._file, _SECONDS_TO_WAIT_FOR_A_WRITER)
            # A crash can only lose or damage entries, and each has a checksum.
            self._connection.executescript(f"PRAGMA synchronous = OFF; {_TABLE}")
        return self._connection

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Do without the file after any error, and delete it if it is damaged."""
        try:
            yield
        except Exception as error:
            if self._file and type(error).__name__ == "DatabaseError":
                with contextlib.suppress(OSError):
                    self._file.unlink()
            self._file = None


def key_of(*parts: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(parts)).digest()


def _computed(key: str, compute: Callable[[], bytes]) -> tuple[int, float, bytes]:
    started = time.process_time()
    try:
        # `catch_warnings` would make Python forget which warnings it has shown already.
        with Patches().set(warnings, "filters", [_EVERY_WARNING_RAISES]):
            data = compute()
    except Exception:
        raise NotCachedError from None
    seconds = time.process_time() - started
    return _checksum(key, seconds, data), seconds, data


def _checksum(key: str, seconds: float, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(f"{key} {seconds}".encode()))
