"""Read an earlier results.json: as a baseline, for its costs, or for its failures."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from lowtide.core.config.errors import InputError
from lowtide.core.plan.findings import Finding
from lowtide.core.results.events import FORMAT, Header, PreviousRun
from lowtide.core.results.journal import read_events

T = TypeVar("T")


class Cost(NamedTuple):
    seconds: float
    added_bytes: int


def read_previous(folder: Path) -> list[PreviousRun]:
    return _read(folder, "runs", list[PreviousRun])


def read_previous_findings(folder: Path) -> list[Finding]:
    return _read(folder, "findings", list[Finding])


def _read(folder: Path, field: str, kind: type[T]) -> T:
    file = folder if folder.is_file() else folder / "results.json"
    try:
        data = json.loads(file.read_bytes())
        if data["format"] != FORMAT:
            raise ValueError(f"it has format {data['format']!r}, and this lowtide reads {FORMAT}")
        return msgspec.convert(data[field], kind)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"cannot use {file} as earlier results: {reason}") from None


def first_header(journals: Sequence[Path]) -> Header | None:
    first = next(read_events(journals[0]), None) if journals else None
    return first if isinstance(first, Header) else None


def costs_in(runs: Iterable[PreviousRun]) -> dict[str, Cost]:
    """Return the cost of each case, and of each file of Python tests as a whole."""
    costs: dict[str, Cost] = {}
    for run in runs:
        files: dict[str, Cost] = {}
        for case in run.cases:
            if case.seconds:
                costs[case.id] = Cost(case.seconds, case.added_bytes)
            if case.seconds and case.index is None:
                seconds, size = files.get(case.path, (0.0, 0))
                files[case.path] = Cost(seconds + case.seconds, max(size, case.added_bytes))
        costs |= files
    return costs
