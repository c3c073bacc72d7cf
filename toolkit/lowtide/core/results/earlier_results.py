"""Read an earlier results.json: as a baseline, for its costs, or for its findings."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from lowtide.core.config.errors import InputError
from lowtide.core.results.events import FORMAT, Finding, Header, KnownFindings, PreviousRun
from lowtide.core.results.journal import read_events

T = TypeVar("T")
Key = tuple[str, ...]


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


def read_known(baseline: Path | None, key: Callable[[Finding], Key]) -> KnownFindings | None:
    """Read `--baseline`. Call this before the results folder is opened, which may replace it."""
    return KnownFindings(list(map(key, read_previous_findings(baseline)))) if baseline else None


def new_among(
    findings: Sequence[Finding], known: KnownFindings | None, key: Callable[[Finding], Key]
) -> list[Finding]:
    """Return the new findings. Two can share a key, so each known key excuses only one."""
    left, new = Counter(known.keys if known else ()), []
    for finding in findings:
        left[key(finding)] -= 1
        if left[key(finding)] < 0:
            new.append(finding)
    return new
