"""Try each mutant on the cases that could notice it, and look for a witness of each survivor."""

import itertools
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lowtide.checks.review.events import (
    PROBE,
    SCREENING_PROBE,
    WITNESS_PROBE,
    TriedMutant,
    Unchanged,
    Witness,
)
from lowtide.checks.review.loaded_side import NO_END, LoadedSide
from lowtide.checks.review.mutants import Mutant
from lowtide.checks.review.sides import Sides
from lowtide.core.plan.planner import PlannedCase
from lowtide.core.process.machine import usable_cores
from lowtide.core.protocol.messages import NewAttribute, NewCode
from lowtide.core.results.model import FINE, RED
from lowtide.core.run.trials import Trial, case_from, own_case
from lowtide.selection import dependencies as d
from lowtide.selection.exercised import Exercised
from lowtide.selection.parameters import covering
from lowtide.selection.record import Record, Row

# Most mutants fail one of their first cases, and must not wait behind a survivor's thousand.
_FIRST_CASES, _GROWTH = 8, 8
_CASES_TO_VARY, _CASES_TO_VARY_TWICE = 4, 2
_SECONDS_TO_VARY_A_CASE = (2.0, 8.0)
# A case has hung once it takes this many times as long as it did, and this many seconds more.
_SLOWDOWN, _GRACE_SECONDS = 10, 10.0
_SHARE_FOR_MUTANTS = 0.6
_FORMULA_RAN = (d.GAVE_A_VALUE, d.GAVE_THE_DEFAULT)


class _Case(NamedTuple):
    entry: PlannedCase
    seconds: float
    gave_a_value: bool
    """Whether the mutated variable's formula gave more than its default there."""
    can_be_screened: bool
    """It cannot if it reads a whole node or a history, which names no value to its readers."""


@dataclass(eq=False)
class _Candidate:
    mutant: Mutant
    result: TriedMutant
    cases: list[_Case] = field(default_factory=list)
    is_remembered: bool = False
    """Whether a memo may keep what it gives. Then only a new process can try it."""
    passed: set[str] = field(default_factory=set)
    unchanged: set[str] = field(default_factory=set)
    """The cases that passed on the mutant, and those in which it changes no result."""

    def left(self, most: int) -> list[_Case]:
        """Return those of its first cases that may still notice it."""
        cases = (x for x in self.cases[:most] if x.entry.id not in self.passed)
        return [x for x in cases if x.entry.id not in self.unchanged]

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
        columns = _Columns(record, model)
        in_order = sorted(mutants, key=lambda each: each.kind)
        distinct = {(x.path, x.line, x.what): x for x in in_order}.values()
        wanted = {
            _Candidate(x, TriedMutant(x.path, x.line, x.name, x.what, "not reached")): marks
            for x in distinct
            if (marks := columns.of(x, exercised))
        }
        self._candidates = [*wanted]
        entries = {entry.id: entry for entry in self._side.spec.plan.entries if entry.is_case}
        rows = itertools.islice(record.rows(), len(record.head.links), None)
        for case, flags in zip(record.head.cases, rows, strict=True):
            if case.passed and case.id in entries and not case.changed_shared:
                for each, marks in wanted.items():
                    each.is_remembered = marks.is_remembered
                    if marks.is_anywhere or flags[marks.needed].any():
                        gave = bool(flags[marks.gave_a_value].any())
                        is_plain = not (marks.is_remembered or flags[marks.indirect].any())
                        each.cases.append(_Case(entries[case.id], case.seconds, gave, is_plain))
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
        self._decide(self._with("not tried"), start + seconds * share)
        survivors = self._with("survived")
        if survivors and not self._side.can_fork:
            # An earlier mutant may have left something behind in the one process.
            self._side.pool.empty()
            for each in survivors:
                each.result.outcome, each.passed, each.unchanged = "not tried", set(), set()
            self._decide(survivors, time.monotonic() + seconds * share)
        first, others = _in_turns(self._with("survived"))
        for turn in (first + _in_turns(self._with("not reached"))[0], others):
            self._find_witnesses(
                [x for x in turn if x.cases and not x.is_remembered], start + seconds
            )
        for each in self._candidates:
            each.result.was_searched_fully = time.monotonic() < start + seconds
        return [each.result for each in self._candidates]

    def _with(self, outcome: str) -> list[_Candidate]:
        return [each for each in self._candidates if each.result.outcome == outcome]

    def _decide(self, candidates: list[_Candidate], deadline: float) -> None:
        """Give every mutant its first few cases, and those that are left more and more."""
        most = _FIRST_CASES
        for turn in _in_turns(candidates):
            self._try(turn, most, deadline)
        while left := [x for x in candidates if x.result.outcome == "not tried" and x.cases[most:]]:
            most *= _GROWTH
            self._try([*itertools.chain(*_in_turns(left))], most, deadline)

    def _screen(self, candidates: list[_Candidate], most: int, deadline: float) -> None:
        cases = {x.entry.id: x for each in candidates for x in each.left(most) if x.can_be_screened}
        edits = [each.mutant.edit for each in candidates]
        limit = max(each.time_limit for each in candidates)
        queue = [own_case(case.entry) for case in cases.values()]
        workers = self._side.spec.setup.workers or usable_cores()
        # A mutant that hangs stops this, and is then found by itself.
        trials = [
            Trial(
                queue[n::workers],
                SCREENING_PROBE,
                edits,
                stops_at_first_failure=True,
                time_limit=limit,
            )
            for n in range(workers)
        ]
        allowed = [{x.entry.id for x in each.cases if x.can_be_screened} for each in candidates]
        for case in itertools.chain(*self._side.run(trials, "screening mutants", deadline)):
            found = case.last(Unchanged) if case.end.outcome == "passed" else None
            for number in found.edits if found else ():
                candidates[number].unchanged |= allowed[number] & {case.case.id}

    def _try(self, candidates: list[_Candidate], most: int, deadline: float) -> None:
        # For one mutant, screening a case takes as long as running it.
        if len(plain := [each for each in candidates if not each.is_remembered]) > 1:
            self._screen(plain, most, deadline)
        trials = [
            Trial(
                [own_case(case.entry) for case in each.left(most)],
                edits=[each.mutant.edit],
                in_order=each.is_remembered,
                stops_at_first_failure=True,
                time_limit=each.time_limit,
            )
            for each in candidates
        ]
        found = self._side.run(trials, "trying mutants", deadline)
        for each, tried in zip(candidates, found, strict=True):
            each.passed |= {case.case.id for case in tried if case.end.outcome in FINE}
            if any(case.end.outcome not in (*FINE, "not_run") for case in tried):
                each.result.outcome = "noticed"
            elif not each.left(len(each.cases)):
                each.result.outcome = "survived"

    def _find_witnesses(self, candidates: list[_Candidate], deadline: float) -> None:
        def likeliest(each: _Candidate) -> list[_Case]:
            # The mutant changes a result in a case that had to run, though none that it checks.
            return sorted(
                each.cases, key=lambda x: (x.entry.id not in each.passed, not x.gave_a_value)
            )

        least, most = _SECONDS_TO_VARY_A_CASE
        rounds = [(rank, False) for rank in range(_CASES_TO_VARY)]
        for rank, is_double in rounds + [(rank, True) for rank in range(_CASES_TO_VARY_TWICE)]:
            left = [x for x in candidates if not x.result.example and rank < len(x.cases)]
            seconds = min(max((deadline - time.monotonic()) / (len(left) or 1) / 2, least), most)
            entries = [(x.cases if is_double else likeliest(x))[rank].entry for x in left]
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


def _in_turns(candidates: list[_Candidate]) -> tuple[list[_Candidate], list[_Candidate]]:
    """Return the first mutant of each line; and the second of each, the third, and so on."""
    by_line: dict[tuple[str, int], list[_Candidate]] = {}
    for each in candidates:
        by_line.setdefault((each.mutant.path, each.mutant.line), []).append(each)
    turns = itertools.zip_longest(*by_line.values())
    ordered = [each for turn in turns for each in turn if each]
    return ordered[: len(by_line)], ordered[len(by_line) :]


class _Marks(NamedTuple):
    """The columns that mark a mutant's cases, and the ones behind the two flags of a `_Case`."""

    needed: Row
    gave_a_value: Row
    indirect: Row
    is_remembered: bool
    is_anywhere: bool
    """Whether the memo is a country's own, of which the record cannot say who uses it."""


class _Columns:
    """Finds the columns of a record that mark the cases which could notice a mutant."""

    def __init__(self, record: Record, model: LoadedSide) -> None:
        head = record.head
        self._model, self._digests = model, head.digests
        self._in_reforms, self._in_caches, self._in_state = np.zeros((3, len(head.columns)), bool)
        for link, flags in zip(head.links, record.rows(), strict=False):
            kept = self._in_caches if link == d.SOME_CACHE else self._in_state
            (self._in_reforms if link.startswith(d.SYSTEM) else kept)[flags] = True
        self._by_name: dict[str, list[tuple[int, list[str]]]] = {}
        for number, column in enumerate(record.head.columns):
            name, dates = d.split_dates(column)
            for start in filter(name.startswith, _FORMULA_RAN):
                name = start + name.removeprefix(start).partition(" ")[0]
            self._by_name.setdefault(name, []).append((number, dates))

    def of(self, mutant: Mutant, exercised: Exercised) -> _Marks | None:
        """Return None if loading or a reform's build uses it, since no mutant repeats those."""
        # A case that gives a variable as an input looks it up, and does not run its formula.
        has_run = any(start + mutant.name in self._by_name for start in _FORMULA_RAN)
        if isinstance(mutant.edit, NewAttribute) and not has_run:
            return None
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
        indirect = [
            number
            for name in (names if value else ())
            for number, dates in self._by_name.get(name, ())
            if not dates or name.startswith(d.UNDER)
        ]
        is_loaded = any(d.LOADING + name in self._digests for name in mutant.needs)
        if is_loaded or (isinstance(mutant.edit, NewCode) and self._in_reforms[needed].any()):
            return None
        first, second, third = (np.array(x, np.uint32) for x in (needed, of_a_value, indirect))
        is_in_state = bool(self._in_state[needed].any())
        is_remembered = is_in_state or bool(self._in_caches[needed].any())
        return _Marks(first, second, third, is_remembered, is_in_state)
