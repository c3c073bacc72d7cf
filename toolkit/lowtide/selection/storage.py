"""Keep records in a results folder, so that a run of part of a suite never replaces the whole."""

import contextlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from lowtide.core.results.folder import PART_SUFFIX, OutFolder, record_name
from lowtide.selection.record import Record, UnusableError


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
