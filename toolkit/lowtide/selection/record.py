"""A record: what each case of a batch depended on, and the digests of all that at the time."""

import base64
import contextlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from lowtide.core.config.text import as_json
from lowtide.core.plan.batch import CaseId
from lowtide.core.results.folder import PART_SUFFIX, OutFolder, record_name
from lowtide.core.results.older_formats import record_of_version_1
from lowtide.selection import dependencies as d
from lowtide.selection.messages import Definitions, Dependencies

VERSION = 2
_DAMAGE = (ValueError, KeyError, TypeError, EOFError, OSError, zipfile.BadZipFile, zlib.error)

Row = NDArray[np.uint32]
"""Column numbers, in ascending order."""


class UnusableError(Exception):
    pass


class RecordedCase(NamedTuple):
    """A YAML case, known again by its file and its content wherever it moves, or a Python file."""

    path: str
    position: int | None
    digest: str
    passed: bool
    seconds: float
    changed_shared: bool = False
    tests: Sequence[tuple[str, int, str]] = ()
    """The id, line and name of each test, if this is a Python file."""

    @property
    def id(self) -> str:
        return str(CaseId(self.path, self.position))


class Head(msgspec.Struct):
    version: int
    batch: str
    contents: dict[str, str]
    """The digest of each test file, so that an unchanged one need not be read again."""
    digests: dict[str, str] = {}
    """What has no digest did not exist, and reading that is a dependency like any other."""
    parameters: dict[str, str] = {}
    accounted_for: list[str] = []
    """The files whose content shows in other digests: parameters, and other batches' cases."""
    cases: list[RecordedCase] = []
    links: list[str] = []
    columns: list[str] = []
    definitions: Definitions | None = None
    """None in a record that does not say what each formula gave."""
    is_named: bool = False
    """Whether the settings define its batch."""
    follows_picks: bool = False
    """Whether it tells which values an array of keys picked from a node."""


@dataclass
class Record:
    """Has a row for each link and then for each case: the columns that it depends on.

    Neighbours depend on nearly the same, so a row is stored as its differences from the last.
    """

    head: Head
    differences: Row = field(default_factory=lambda: np.zeros(0, np.uint32))
    lengths: Row = field(default_factory=lambda: np.zeros(0, np.uint32))

    def rows(self) -> Iterator[NDArray[np.bool_]]:
        """Yield each row as a flag for each column. The same array is reused for every row."""
        flags, start = np.zeros(len(self.head.columns), bool), 0
        for length in self.lengths.tolist():
            flags[np.cumsum(self.differences[start : start + length])] ^= True
            start += length
            yield flags

    def to_bytes(self) -> bytes:
        file, text = io.BytesIO(), as_json(self.head).encode()
        head = np.frombuffer(text, np.uint8)
        arrays = {"head": head, "differences": self.differences, "lengths": self.lengths}
        # `np.savez_compressed` has no choice of level, and takes seconds for the US.
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=2) as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, np.asarray(array), allow_pickle=False)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Record":
        try:
            with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
                values = json.loads(arrays["head"].tobytes())
                if values["version"] not in (1, VERSION):
                    raise UnusableError(
                        f"has version {values['version']!r}, and this lowtide reads {VERSION}"
                    )
                if "reads" in arrays:
                    values, *rows = record_of_version_1(values, arrays["reads"])
                else:
                    rows = [arrays["differences"], arrays["lengths"]]
                record = cls(msgspec.convert(values, Head), *rows)
        except (*_DAMAGE, msgspec.ValidationError):
            raise UnusableError("is damaged") from None
        count = len(record.head.links) + len(record.head.cases)
        if (len(record.lengths), record.lengths.sum()) != (count, len(record.differences)):
            raise UnusableError("is damaged")
        return record


class Builder:
    """Gathers rows that are numbered in different ways, and keeps them compressed meanwhile."""

    def __init__(self) -> None:
        self.columns: dict[str, int] = {}
        self._cases: dict[str, bytes] = {}
        self._links: dict[str, bytes] = {}

    def add_spooled(self, spooled: Iterable[tuple[int, Any]]) -> None:
        """Add what workers sent. Each numbers the dependencies in the order that it meets them."""
        numbers: dict[int, Row] = {}
        for worker, values in spooled:
            event = msgspec.convert(values, Dependencies)
            if event.names or not event.known:
                known = numbers[worker] if event.known else np.zeros(0, np.uint32)
                numbers[worker] = np.append(known, self._numbers(event.names))
            row = numbers[worker][unpack(base64.b64decode(event.numbers))]
            self._add(self._cases, [event.case] if event.case else [], row)
            self._add(self._links, event.links, row)

    def add_record(self, record: Record, names: Mapping[int, str]) -> None:
        """Add all of a record's links, and some of its cases under these names."""
        numbers, links = self._numbers(record.head.columns), record.head.links
        for position, flags in enumerate(record.rows()):
            if position < len(links):
                self._add(self._links, [links[position]], numbers[flags])
            elif name := names.get(position - len(links)):
                self._add(self._cases, [name], numbers[flags])

    def link(self, keys: Sequence[str], case: str) -> None:
        if case in self._cases:
            self._add(self._links, keys, unpack(self._cases[case]))

    def has(self, case: str) -> bool:
        return case in self._cases

    def finish(self, head: Head) -> Record:
        """Make the record of the cases in `head`."""
        head.links = list(self._links)
        packed = [*map(self._links.get, head.links), *(self._cases.get(c.id) for c in head.cases)]
        is_used = np.zeros(len(self.columns), bool)
        for row in filter(None, packed):
            is_used[unpack(row)] = True
        head.columns = [
            name for name, used in zip(self.columns, is_used.tolist(), strict=True) if used
        ]
        renumbered = (np.cumsum(is_used) - 1).astype(np.uint32)
        last = nothing = np.zeros(0, np.uint32)
        differences = []
        for each in packed:
            now = renumbered[unpack(each)] if each else nothing
            differences.append(_steps(np.setxor1d(last, now, assume_unique=True)))
            last = now
        lengths = np.array(list(map(len, differences)), np.uint32)
        return Record(head, np.concatenate([nothing, *differences]), lengths)

    def _numbers(self, names: Sequence[str]) -> Row:
        return np.array([self.columns.setdefault(n, len(self.columns)) for n in names], np.uint32)

    def _add(self, rows: dict[str, bytes], keys: Sequence[str], row: Row) -> None:
        for key in keys:
            rows[key] = pack(np.append(unpack(rows[key]), row) if key in rows else row)


def pack(numbers: Any) -> bytes:
    steps = _steps(np.sort(np.asarray(numbers, np.uint32)))
    # A step of nothing repeats a number, unless it is the first.
    distinct = np.append(steps[:1], steps[1:][steps[1:] > 0])
    return zlib.compress(distinct.astype("<u4").tobytes(), 1)


def unpack(packed: bytes) -> Row:
    return np.cumsum(np.frombuffer(zlib.decompress(packed), "<u4"), dtype=np.uint32)


def _steps(row: Row) -> Row:
    return np.diff(row, prepend=np.uint32(0)).astype(np.uint32)


def joined(records: Sequence[Record]) -> Record:
    """Join the records of shards.

    Anything whose digest they disagree on always counts as changed.
    """
    heads, builder = [record.head for record in records], Builder()
    for record in records:
        builder.add_record(record, dict(enumerate(case.id for case in record.head.cases)))
    head = msgspec.structs.replace(
        heads[0],
        version=min(each.version for each in heads),
        digests=_agreed([each.digests for each in heads], [set(each.columns) for each in heads]),
        # A shard's folder may have kept the record of an earlier run.
        contents={
            name: digest
            for name, digest in heads[0].contents.items()
            if all(each.contents.get(name) == digest for each in heads)
        },
        definitions=heads[0].definitions if all(each.definitions for each in heads) else None,
        cases=list({case.id: case for each in heads for case in each.cases}.values()),
    )
    if any(each.parameters != head.parameters for each in heads):
        head.digests[f"{d.LOADING}the parameters, which differed between shards"] = d.UNSTABLE
    return builder.finish(head)


def _agreed(tables: list[dict[str, str]], columns: list[set[str]]) -> dict[str, str]:
    """Merge the shards' digests. A shard has one of an outside file only if it read that file."""
    agreed = {}
    for name in dict.fromkeys(name for table in tables for name in table):
        is_on_demand = name.startswith(d.OUTSIDE_THE_COUNTRY)
        values = {
            table.get(name)
            for table, read in zip(tables, columns, strict=True)
            if name in table or name in read or not is_on_demand
        }
        agreed[name] = (values.pop() or "") if len(values) == 1 else d.UNSTABLE
    return agreed


def store(record: Record, out: OutFolder, bases: Sequence[str], *, is_part: bool) -> None:
    """Write the record, and remove those that it makes needless.

    `bases` are the folders that the names of test files start from.
    """
    head = record.head
    own, part = record_name(head.batch), record_name(head.batch, is_part=True)
    others = {} if is_part else _heads_in(out.path)
    covered = [
        name
        for name, (files, is_named) in others.items()
        if (head.is_named if name == own else False)
        or ((name == own or not is_named) and _are_gone(files - head.contents.keys(), bases))
    ]
    # Two paths that end alike give their batches the same name.
    is_part = is_part or (own in others and own not in covered)
    out.write(part if is_part else own, record.to_bytes())
    if not is_part:
        out.remove({*covered, part} - {own})


def whole_records(records: dict[Path, Record]) -> list[Record]:
    """Leave out the records of a part, where another record has all of the same test files."""

    def is_within(file: Path, other: Path) -> bool:
        ours, theirs = (records[each].head for each in (file, other))
        if file.name.endswith(PART_SUFFIX) and ours.batch == theirs.batch:
            return file != other
        return not ours.is_named and ours.contents.keys() < theirs.contents.keys()

    return [
        record
        for file, record in records.items()
        if not any(is_within(file, other) for other in records)
    ]


def _heads_in(folder: Path) -> dict[str, tuple[set[str], bool]]:
    """Return each readable record's test files, and whether the settings name its batch."""
    found = {}
    for file in folder.glob("records/*.npz"):
        with contextlib.suppress(UnusableError):
            head = Record.from_bytes(file.read_bytes()).head
            found[f"records/{file.name}"] = set(head.contents), head.is_named
    return found


def _are_gone(files: Collection[str], bases: Sequence[str]) -> bool:
    return not any(os.path.exists(os.path.join(base, file)) for file in files for base in bases)
