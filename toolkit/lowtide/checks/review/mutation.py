"""Try each mutant on the cases that could notice it, and look for a witness of each survivor."""

import itertools
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lowtide.checks.review.events import PROBE, WITNESS_PROBE, TriedMutant, Witness
from lowtide.checks.review.loaded_side import NO_END, LoadedSide
from lowtide.checks.review.mutants import Mutant
from lowtide.checks.review.sides import Sides
from lowtide.core.plan.planner import PlannedCase
from lowtide.core.results.model import FINE, RED
from lowtide.core.run.trials import Trial, case_from, own_case
from lowtide.selection import dependencies as d
from lowtide.selection.exercised import Exercised
from lowtide.selection.parameters import covering
from lowtide.selection.record import Record, Row

# Most mutants fail one of their first cases, and must not wait behind a survivor's thousand.
_FIRST_CASES = 8
_CASES_TO_VARY, _CASES_TO_VARY_TWICE = 4, 2
_SECONDS_TO_VARY_A_CASE = (1.0, 8.0)
# A case has hung once it takes this many times as long as it did, and this many seconds more.
_SLOWDOWN, _GRACE_SECONDS = 10, 10.0
_SHARE_FOR_MUTANTS = 0.6


class _Case(NamedTuple):
    entry: PlannedCase
    seconds: float
    gave_a_value: bool
    """Whether the mutated variable's formula gave more than its default there."""


@dataclass(eq=False)
class _Candidate:
    mutant: Mutant
    result: TriedMutant
    cases: list[_Case] = field(default_factory=list)
    passed: int = 0

    @property
    def time_limit(self) -> float:
        return _GRACE_SECONDS + _SLOWDOWN * max(case.seconds for case in self.cases)


class Mutation:
    def __init__(
        self,
        sides: Sides,
        model: LoadedSide,
        record: Record,
        exercised: Exercised,
        mutants: Sequence[Mutant],
    ) -> None:
        """Find each mutant's cases. The model and the record are large, and are not kept."""
        self._sides, self._side = sides, sides.new
        self._candidates = [
            _Candidate(x, TriedMutant(x.path, x.line, x.name, x.what, "not reached"))
            for x in {
                (x.path, x.line, x.what): x for x in sorted(mutants, key=lambda x: x.kind)
            }.values()
        ]
        columns = _Columns(record, model)
        wanted = [columns.of(each.mutant, exercised) for each in self._candidates]
        entries = {entry.id: entry for entry in self._side.spec.plan.entries if entry.is_case}
        rows = itertools.islice(record.rows(), len(record.head.links), None)
        for case, flags in zip(record.head.cases, rows, strict=True):
            if case.passed and case.id in entries and not case.changed_shared:
                for each, (needed, of_a_value) in zip(self._candidates, wanted, strict=True):
                    if flags[needed].any():
                        gave_a_value = bool(flags[of_a_value].any())
                        each.cases.append(_Case(entries[case.id], case.seconds, gave_a_value))
        for each in self._candidates:
            # The change's own cases are the likeliest to notice.
            each.cases.sort(key=lambda case: (case.entry.id not in sides.own_cases, case.seconds))
            value = each.mutant.value
            if each.cases and (value is None or model.is_read(value, exercised)):
                each.result.outcome = "not tried"
            elif value:
                each.mutant.hints["date"] = model.span_of(value)[0]

    def run(self, seconds: float) -> list[TriedMutant]:
        # Without forks the survivors are tried twice.
        start, share = time.monotonic(), _SHARE_FOR_MUTANTS / (1 if self._side.can_fork else 2)
        for turn in self._turns("not tried"):
            self._try(turn, start + seconds * share, _FIRST_CASES)
            self._try(turn, start + seconds * share)
        survivors = self._with("survived")
        if survivors and not self._side.can_fork:
            # An earlier mutant may have left something behind in the one process.
            self._side.pool.empty()
            for each in survivors:
                each.result.outcome, each.passed = "not tried", 0
            self._try(survivors, time.monotonic() + seconds * share)
        first, *later = [*self._turns("survived")] or [[]]
        for turn in (first + next(self._turns("not reached"), []), *later):
            self._find_witnesses([each for each in turn if each.cases], start + seconds)
        return [each.result for each in self._candidates]

    def _with(self, outcome: str) -> list[_Candidate]:
        return [each for each in self._candidates if each.result.outcome == outcome]

    def _turns(self, outcome: str) -> Iterator[list[_Candidate]]:
        """Yield the first mutant of each line, then the second of each, and so on."""
        by_line: dict[tuple[str, int], list[_Candidate]] = {}
        for each in self._with(outcome):
            by_line.setdefault((each.mutant.path, each.mutant.line), []).append(each)
        return ([*filter(None, turn)] for turn in itertools.zip_longest(*by_line.values()))

    def _try(self, candidates: list[_Candidate], deadline: float, most: int | None = None) -> None:
        left = [each for each in candidates if each.result.outcome == "not tried"]
        left.sort(key=lambda each: sum(case.seconds for case in each.cases[each.passed : most]))
        trials = [
            Trial(
                [own_case(case.entry) for case in each.cases[each.passed : most]],
                edits=[each.mutant.edit],
                stops_at_first_failure=True,
                time_limit=each.time_limit,
            )
            for each in left
        ]
        for each, tried in zip(
            left, self._side.run(trials, "trying mutants", deadline), strict=True
        ):
            outcomes = [case.end.outcome for case in tried]
            each.passed += sum(outcome in FINE for outcome in outcomes)
            if any(outcome not in (*FINE, "not_run") for outcome in outcomes):
                each.result.outcome = "noticed"
            elif each.passed == len(each.cases):
                each.result.outcome = "survived"

    def _find_witnesses(self, candidates: list[_Candidate], deadline: float) -> None:
        def promise(case: _Case) -> tuple[bool, bool, float]:
            return not case.gave_a_value, case.entry.id not in self._sides.own_cases, case.seconds

        least, most = _SECONDS_TO_VARY_A_CASE
        rounds = [(rank, False) for rank in range(_CASES_TO_VARY)]
        for rank, is_double in rounds + [(rank, True) for rank in range(_CASES_TO_VARY_TWICE)]:
            left = [x for x in candidates if not x.result.example and rank < len(x.cases)]
            seconds = min(max((deadline - time.monotonic()) / (len(left) or 1) / 2, least), most)
            entries = [
                (x.cases if is_double else sorted(x.cases, key=promise))[rank].entry for x in left
            ]
            trials = [
                Trial(
                    [own_case(entry)],
                    WITNESS_PROBE,
                    [each.mutant.edit],
                    each.mutant.hints | {"seconds": seconds, "is_double": is_double},
                    time_limit=seconds + 2 * each.time_limit,
                )
                for each, entry in zip(left, entries, strict=True)
            ]
            tried = self._side.run(trials, "looking for cases that would notice", deadline)
            found = (case[0].last(Witness) if case else None for case in tried)
            self._confirm([(x, y, z) for x, y, z in zip(left, entries, found, strict=True) if z])

    def _confirm(self, found: list[tuple[_Candidate, PlannedCase, Witness]]) -> None:
        """Keep each witness whose text passes as a case, and fails on its mutant."""
        trials = []
        for each, entry, witness in found:
            file = Path(tempfile.mkdtemp(dir=self._side.scratch), Path(entry.path).name)
            file.write_text(witness.text, "utf-8")
            cases, limit = [case_from(file, 0, entry)], each.time_limit
            trials += [
                Trial(cases, PROBE, time_limit=limit),
                Trial(cases, edits=[each.mutant.edit], time_limit=limit),
            ]
        outcomes = [case.end.outcome for (case,) in self._side.run(trials)]
        for (each, _, witness), plain, mutated in zip(
            found, outcomes[::2], outcomes[1::2], strict=True
        ):
            if plain == "passed" and mutated in RED:
                each.result.witness, each.result.example = witness.description, witness.text


class _Columns:
    """Finds the columns of a record that mark the cases which could notice a mutant."""

    def __init__(self, record: Record, model: LoadedSide) -> None:
        self._model = model
        self._by_name: dict[str, list[tuple[int, list[str]]]] = {}
        for number, column in enumerate(record.head.columns):
            name, dates = d.split_dates(column)
            if name.startswith(d.GAVE_A_VALUE):
                name = d.GAVE_A_VALUE + name.removeprefix(d.GAVE_A_VALUE).partition(" ")[0]
            self._by_name.setdefault(name, []).append((number, dates))

    def of(self, mutant: Mutant, exercised: Exercised) -> tuple[Row, Row]:
        """Return those columns, and the ones that say that its variable had a value."""
        names, (start, until) = mutant.needs, ("", NO_END)
        if value := mutant.value:
            names = {name for each in self._model.names_of(value) for name in covering(each)}
            # A value that no case reads gets the cases of other dates, to make a new case from.
            if self._model.is_read(value, exercised):
                start, until = self._model.span_of(value)
                start = "" if value.is_first else start
        needed = [
            number
            for name in names
            for number, dates in self._by_name.get(name, ())
            if not dates or any(start <= date < until for date in dates)
        ]
        of_a_value = [number for number, _ in self._by_name.get(d.GAVE_A_VALUE + mutant.name, ())]
        return np.array(needed, np.uint32), np.array(of_a_value, np.uint32)
