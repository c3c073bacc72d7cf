"""What must outlast a command's results: its failures, and its work if it is unfinished.

Both are taken from the journals just before another command replaces them.
"""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from lowtide.core.config.errors import InputError
from lowtide.core.config.text import as_json, digest
from lowtide.core.plan.batch import Batch, locate
from lowtide.core.plan.casefile import UnreadableError, read_cases
from lowtide.core.plan.files import content_digest
from lowtide.core.plan.pairing import WrittenCase, lookalikes
from lowtide.core.plan.planner import PlannedCase
from lowtide.core.results import events
from lowtide.core.results.folder import EARLIER, OutFolder, latest_journals
from lowtide.core.results.journal import name_of_spool
from lowtide.core.results.model import Case, Run
from lowtide.core.results.reader import DamagedError, read_journal

_FAILURES = f"{EARLIER}failures.json"
_MOST_UNFINISHED = 3


class Failure(msgspec.Struct):
    """A case that did not pass when it last ran."""

    batch: Batch
    case: events.CollectedCase
    content: str
    """The digest of its file at the time."""

    def candidates(self, names: Sequence[str], content: str) -> list[int]:
        """Return the indexes that the case may have now, given each case's name in its file."""
        if content == self.content and self.case.position is not None:
            return [self.case.position]
        # An edit may have moved the case, or renamed it. If in doubt, more are run.
        own = WrittenCase(PlannedCase("", self.case.position, name=self.case.name))
        now = [WrittenCase(PlannedCase("", at, name=name)) for at, name in enumerate(names)]
        return [each.entry.index or 0 for each in lookalikes(own, now) or now]


def carry_over(out: OutFolder) -> None:
    journals = _readable(sorted({*out.path.glob("journals/*.jsonl"), *latest_journals(out.path)}))
    failures = _updated(_stored_failures(out.path), list(journals.values()), only_ended=True)
    if failures:
        out.write(_FAILURES, as_json(failures))
    else:
        out.remove([_FAILURES])
    _set_aside(out, {x: journals[x] for x in latest_journals(out.path) if x in journals})


def remembered_failures(folder: Path) -> list[Failure]:
    """Return each case that has failed and not passed since, or that the last run left out."""
    runs = _readable(sorted(folder.glob("journals/*.jsonl"))).values()
    return _updated(_stored_failures(folder), list(runs), only_ended=False)


def is_unfinished(runs: Sequence[Run]) -> bool:
    """Check whether `--resume` has work to save, and work to do, in one command's runs."""
    if not (runs and all(run.can_be_resumed for run in runs)):
        return False
    cases = [case for run in runs for case in run.cases.values()]
    is_cut_short = len(runs) < runs[0].header.planned_runs or not all(run.finish for run in runs)
    return any(x.ended for x in cases) and (is_cut_short or not all(x.ended for x in cases))


def journals_to_go_on_with(folder: Path) -> list[Path]:
    """Return the latest command's journals or, if it has no work left, those set aside."""
    latest, homes = (
        latest_journals(folder),
        {x.parent for x in folder.glob(f"{EARLIER}*/journals/*.jsonl")},
    )
    if not homes or is_unfinished(list(_readable(latest).values())):
        return latest
    return sorted(max(homes, key=lambda home: home.stat().st_mtime_ns).glob("*.jsonl"))


def bring_back(out: OutFolder, journal: Path) -> None:
    """Make the command of this journal the latest one again, if it was set aside."""
    start = f"{EARLIER}{journal.parents[1].name}/"
    if names := out.names_under(start):
        files = filter(Path.is_file, (out.path / name for name in names))
        contents = {str(x.relative_to(out.path / start)): x.read_bytes() for x in files}
        carry_over(out)
        out.begin()
        for name, content in contents.items():
            out.write(name, content)
        out.commit()
        out.remove(out.names_under(start))


def _set_aside(out: OutFolder, journals: dict[Path, Run]) -> None:
    runs = list(journals.values())
    if not (runs and runs[0].can_be_resumed):
        return
    start = f"{EARLIER}{digest(repr(runs[0].header.words))}/"
    if not is_unfinished(runs):
        if all(run.is_complete for run in runs):
            out.remove(out.names_under(start))
        return
    if sum(journal.stat().st_size for journal in journals) < _size_of(out, start):
        return  # An earlier try of the same command got further.
    out.remove(out.names_under(start))
    for journal in journals:
        for name in (name_of_spool(journal), f"journals/{journal.name}"):
            if (file := journal.parents[1] / name).exists():
                out.write(start + name, file.read_bytes())
    starts = [f"{EARLIER}{home.name}/" for home in out.path.glob(f"{EARLIER}*/")]
    for smallest in sorted(starts, key=lambda each: -_size_of(out, each))[_MOST_UNFINISHED:]:
        out.remove(out.names_under(smallest))


def _size_of(out: OutFolder, start: str) -> int:
    return sum(file.stat().st_size for file in out.path.glob(f"{start}journals/*.jsonl"))


def _readable(journals: Sequence[Path]) -> dict[Path, Run]:
    found = {}
    for journal in journals:
        with contextlib.suppress(DamagedError, InputError):
            if isinstance(run := read_journal(journal), Run):
                found[journal] = run
    return found


def _stored_failures(folder: Path) -> list[Failure]:
    try:
        return msgspec.convert(json.loads((folder / _FAILURES).read_bytes()), list[Failure])
    except FileNotFoundError:
        return []
    except (ValueError, msgspec.ValidationError):
        raise InputError(f"{folder / _FAILURES} is damaged: delete it") from None


def _updated(failures: list[Failure], runs: Sequence[Run], *, only_ended: bool) -> list[Failure]:
    """Drop the failures that these runs have tried again, and add the runs' own."""
    for run in runs:
        retried = _Retried(run)
        failures = [each for each in failures if not retried.includes(each)]
    known = {(*_conditions(each.batch), each.case.id) for each in failures}
    return failures + [
        each
        for run in runs
        for each in _failures_of(run, only_ended=only_ended)
        if (*_conditions(each.batch), each.case.id) not in known
    ]


def _failures_of(run: Run, *, only_ended: bool) -> Iterator[Failure]:
    sources = run.last(events.SourceDigests)
    # A batch may name thousands of files, and each failure needs only its own.
    batch = replace(run.header.batch, paths=())
    for case in run.cases.values():
        if case.is_failure if only_ended else case.is_bad:
            place = events.CollectedCase(case.id, case.path, case.index, case.line, case.name)
            yield Failure(batch, place, sources.tests.get(case.path, "") if sources else "")


def _conditions(batch: Batch) -> tuple[str, str]:
    """Return what a run must share with a failure for a pass to settle it."""
    options = batch.options.deciding() | {"name_filter": None, "verbose": False}
    return batch.country, json.dumps([options, batch.env])


def file_of(failure: Failure, folder: str) -> Path | None:
    """Return the failure's file, or None if it is gone."""
    try:
        (target,), _ = locate(replace(failure.batch, paths=[failure.case.path], folder=folder))
    except InputError:
        return None
    return target.path


class _Retried:
    """Tells which earlier failures a run has given a new outcome, or has shown to be gone."""

    def __init__(self, run: Run) -> None:
        self._run = run
        sources = run.last(events.SourceDigests)
        self._contents = sources.tests if sources else {}
        self._cases: dict[str, list[Case]] = {}
        for case in run.cases.values():
            self._cases.setdefault(case.path, []).append(case)
        self._names_in = functools.cache(names_in)

    def includes(self, failure: Failure) -> bool:
        header, path = self._run.header, failure.case.path
        if not (cases := self._cases.get(path)):
            return False
        # `--last-failed` runs a case with the batch's `env` as it is today.
        is_a_rerun = header.rerun is not None
        batch = replace(header.batch, env=failure.batch.env) if is_a_rerun else header.batch
        if _conditions(batch) != _conditions(failure.batch):
            return False
        is_whole_file = not (header.part or header.shard.count > 1)
        if is_whole_file and all(case.ended for case in cases):
            return True
        ended = [case for case in cases if case.ended]
        if failure.case.position is None:
            is_whole_module = is_a_rerun and len(ended) == len(cases)
            return is_whole_module or any(case.id == failure.case.id for case in ended)
        content, names = self._contents.get(path, ""), list[str]()
        if content != failure.content:
            file = file_of(failure, header.batch.folder)
            if not (file and content_digest(file) == content and (names := self._names_in(file))):
                return False
        return {case.index for case in ended}.issuperset(failure.candidates(names, content))


def names_in(file: Path) -> list[str]:
    try:
        return [outline.name for _, outline in read_cases(file)]
    except UnreadableError:
        return []
