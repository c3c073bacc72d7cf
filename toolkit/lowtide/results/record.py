"""A record: what each case of a batch depended on, and each thing's fingerprint at the time."""

import base64
import io
import json
import zipfile
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from lowtide.plan import things
from lowtide.results.events import Reads

VERSION = 1
_UNSTABLE = -1

Bits = NDArray[np.uint8]


class UnusableError(Exception):
    pass


class Known(NamedTuple):
    """A YAML case. It is known again by its file and its content, wherever it has moved to."""

    path: str
    position: int
    digest: str
    passed: bool
    seconds: float
    changed_shared: bool = False


class _Head(msgspec.Struct):
    version: int
    batch: str
    fingerprints: dict[str, int]
    contents: dict[str, str]
    cases: list[Known]
    caches: list[str]
    columns: list[str]


@dataclass
class Record:
    """`reads` has a row of bits for each case and then for each cache, and a bit for each column.

    A thing with no fingerprint did not exist, and reading that is a dependency like any other.
    """

    batch: str
    fingerprints: dict[str, int]
    contents: dict[str, str]
    """The digest of each case file, so that an unchanged one need not be read again."""
    cases: list[Known] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    reads: Bits = field(default_factory=lambda: np.zeros((0, 0), np.uint8))

    def to_bytes(self) -> bytes:
        head = _Head(
            VERSION,
            self.batch,
            self.fingerprints,
            self.contents,
            self.cases,
            self.caches,
            self.columns,
        )
        file, text = io.BytesIO(), json.dumps(msgspec.to_builtins(head)).encode()
        np.savez_compressed(file, head=np.frombuffer(text, np.uint8), reads=self.reads)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Record":
        try:
            with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
                values = json.loads(arrays["head"].tobytes())
                if values["version"] != VERSION:
                    raise UnusableError(
                        f"has version {values['version']!r}, and this lowtide reads {VERSION}"
                    )
                head, reads = msgspec.convert(values, _Head), arrays["reads"]
        except (
            ValueError,
            KeyError,
            TypeError,
            EOFError,
            OSError,
            zipfile.BadZipFile,
            zlib.error,
            msgspec.ValidationError,
        ):
            raise UnusableError("is damaged") from None
        if reads.dtype != np.uint8 or reads.shape != _shape(
            len(head.cases) + len(head.caches), head.columns
        ):
            raise UnusableError("is damaged")
        return cls(
            head.batch,
            head.fingerprints,
            head.contents,
            head.cases,
            head.caches,
            head.columns,
            reads,
        )

    def readers(self, changed: Collection[str]) -> dict[str, NDArray[np.bool_]]:
        """For each of these things that has a column, the cases that depend on it."""
        numbers = {thing: number for number, thing in enumerate(self.columns)}
        count = len(self.cases)
        caches = [numbers.get(things.CACHE + name) for name in self.caches]

        def column(number: int) -> NDArray[np.bool_]:
            return (self.reads[:, number >> 3] & (128 >> (number & 7))).astype(bool)

        found = {}
        for thing in (thing for thing in changed if thing in numbers):
            rows, followed = column(numbers[thing]), set[int]()
            # A cache may have been filled from another.
            while new := set(np.flatnonzero(rows[count:]).tolist()) - followed:
                followed |= new
                for cache in (caches[row] for row in new):
                    rows = rows if cache is None else rows | column(cache)
            found[thing] = rows[:count]
        return found


class Builder:
    """Gathers rows whose bits are numbered in different ways into the one matrix of a record."""

    def __init__(
        self, batch: str, fingerprints: Mapping[str, int], contents: Mapping[str, str]
    ) -> None:
        self._record = Record(batch, dict(fingerprints), dict(contents))
        self._columns: dict[str, int] = {}
        self._rows: dict[str, NDArray[np.int32]] = {}
        self._caches: dict[str, NDArray[np.int32]] = {}

    def add_reads(self, events: Iterable[Reads]) -> None:
        """As workers sent them. Each worker numbers the things in the order that it meets them."""
        numbers: dict[int, NDArray[np.int32]] = {}
        for event in events:
            if event.things or event.worker not in numbers:
                known = numbers.get(event.worker, np.zeros(0, np.int32))
                numbers[event.worker] = np.append(known, self._numbers(event.things))
            bits = np.frombuffer(zlib.decompress(base64.b64decode(event.bits)), np.uint8)
            self._add_row(event.reader, numbers[event.worker][np.flatnonzero(np.unpackbits(bits))])

    def add_rows(self, record: Record, names: Mapping[int, str]) -> None:
        """Some of another record's cases, under these names, and all of its caches."""
        numbers = self._numbers(record.columns)
        caches = {
            len(record.cases) + row: things.CACHE + name for row, name in enumerate(record.caches)
        }
        for row, name in (*names.items(), *caches.items()):
            self._add_row(name, numbers[np.flatnonzero(np.unpackbits(record.reads[row]))])

    def has(self, case: str) -> bool:
        return case in self._rows

    def finish(self, cases: Mapping[str, Known]) -> Record:
        record, empty = self._record, np.zeros(0, np.int32)
        record.cases, record.caches, record.columns = (
            list(cases.values()),
            list(self._caches),
            list(self._columns),
        )
        rows = [*(self._rows.get(case, empty) for case in cases), *self._caches.values()]
        record.reads = np.zeros(_shape(len(rows), record.columns), np.uint8)
        for position, row in enumerate(rows):
            flags = np.zeros(len(record.columns), bool)
            flags[row] = True
            record.reads[position] = np.packbits(flags)
        return record

    def _numbers(self, names: Sequence[str]) -> NDArray[np.int32]:
        return np.array([self._columns.setdefault(n, len(self._columns)) for n in names], np.int32)

    def _add_row(self, reader: str, row: NDArray[np.int32]) -> None:
        is_cache = reader.startswith(things.CACHE) and not reader.rpartition("::")[2].isdecimal()
        rows = self._caches if is_cache else self._rows
        name = reader.removeprefix(things.CACHE) if is_cache else reader
        rows[name] = np.union1d(rows[name], row) if name in rows else row


def joined(records: Sequence[Record]) -> Record:
    """Of shards. A thing on whose fingerprint they disagree will always count as changed."""
    first = records[0]
    names = {name for record in records for name in record.fingerprints}
    fingerprints = {
        name: values.pop() if len(values) == 1 else _UNSTABLE
        for name in sorted(names)
        for values in [{record.fingerprints.get(name, _UNSTABLE) for record in records}]
    }
    builder, cases = Builder(first.batch, fingerprints, first.contents), dict[str, Known]()
    for record in records:
        ids = [f"{case.path}::{case.position}" for case in record.cases]
        builder.add_rows(record, dict(enumerate(ids)))
        cases |= dict(zip(ids, record.cases, strict=True))
    return builder.finish(cases)


def _shape(rows: int, columns: Sequence[str]) -> tuple[int, int]:
    return rows, (len(columns) + 7) // 8
