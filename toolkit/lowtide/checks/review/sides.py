"""Run one batch on both sides: today's for its verdict, and then each for what is still needed."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import msgspec

from lowtide.checks.review.events import PROBE, TOPIC, Gave
from lowtide.core.command.request import Request
from lowtide.core.command.revision import Revision
from lowtide.core.config.setup import CALCULATION_PROBE
from lowtide.core.config.text import one_line
from lowtide.core.plan.files import written_at
from lowtide.core.plan.pairing import Pairing
from lowtide.core.protocol.messages import ChangeTraced
from lowtide.core.results.calculations import AN_ERROR, OutputValue, OutputValues
from lowtide.core.results.events import End, Selection, SharedCause
from lowtide.core.results.folder import record_name
from lowtide.core.results.journal import read_spool
from lowtide.core.results.model import RED, UNFINISHED, Case
from lowtide.core.results.reader import read_run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.queues import QueuedCase
from lowtide.core.run.side import CannotRunError, Side
from lowtide.core.run.spec import PreviousRecord, RunSpec
from lowtide.core.run.trials import Trial, Tried, case_from, own_case
from lowtide.selection.specs import taking_a_snapshot

# A trace takes several times as long as its case, and a change to an index can move every case.
_MOST_TRACED = 1000


@dataclass
class Found:
    """What one side gave, by the id of today's case."""

    ends: dict[str, End] = field(default_factory=dict)
    values: dict[str, OutputValues] = field(default_factory=dict)
    traces: dict[str, Tried] = field(default_factory=dict)

    def take(self, cases: Mapping[str, QueuedCase], tried: Mapping[str, Tried]) -> None:
        for case, there in cases.items():
            self.ends[case] = tried[there.id].end
            if gave := tried[there.id].last(Gave):
                self.values[case] = gave.values


class Sides:
    """Today's run is the command's own, and all else is a trial.

    An error with no message means that the results say already what went wrong.
    """

    def __init__(
        self,
        request: Request,
        command_runs: CommandRuns,
        spec: RunSpec,
        revision: Revision,
        resources: ExitStack,
    ) -> None:
        self._command_runs, self.revision = command_runs, revision
        self.new = resources.enter_context(command_runs.side(spec))
        self.new.start_loading()
        revision.check_out()
        revision.copy_ignored_files()
        earlier = taking_a_snapshot(revision.spec_there(spec), request)
        self.old = resources.enter_context(command_runs.side(earlier))
        self.new.share_the_budget_with(self.old)
        if not command_runs.has_limits:
            self.old.start_loading()
        self.pairing = Pairing(earlier.plan, spec.plan)
        self.before, self.now = Found(), Found()
        """What the two sides gave for each case as it is written today."""
        self.as_it_was, self.as_it_was_now = Found(), Found()
        """What they gave for each case as the revision has it."""

    def run_today(self) -> None:
        out, started = self._command_runs.out, time.time_ns()
        journal = self._command_runs.run(self.new, keeps_country=True)
        self.run = read_run(journal)
        for _, each in read_spool(journal, TOPIC):
            gave = msgspec.convert(each, Gave)
            self.now.values[gave.case] = gave.values
        if self._command_runs.interrupts.received or not self.run.manifest:
            raise CannotRunError
        places = (out.place(record_name(self.run.batch, is_part=x)) for x in (False, True))
        if not (made := [each for each in places if written_at(each) > started]):
            raise CannotRunError("today's run made no record to choose the old cases with")
        self.record = made[0].read_bytes()
        self._entries = {
            entry.id: entry
            for entry in self.new.spec.plan.entries
            if entry.is_case and not entry.error and entry.id in self.run.cases
            if self.run.cases[entry.id].outcome not in ("skipped", "not_run")
        }

    def run_the_old_side(self) -> None:
        """Run the cases that the change can affect there, and the new and edited ones."""
        self.selection = self._select()
        reasons, pairs = self.selection.reasons(), self.pairing.pairs
        twins = {x: pairs[x].old.entry for x in self._entries if x in pairs}
        affected = {
            case: own_case(twin)
            for case, twin in twins.items()
            if not twin.error and (self.selection.everything or twin.id in reasons)
        }
        self.own_cases = dict.fromkeys(
            x for x in self._entries if x not in pairs or pairs[x].is_edited
        )
        """The new and the edited cases."""
        self.unaffected = twins.keys() - affected.keys() - self.own_cases.keys()
        self._on_the_old_side = affected | {x: self._as_it_is(x) for x in self.own_cases}
        tried = self._try(self.old, [*affected.values(), *self._on_the_old_side.values()], PROBE)
        self.as_it_was.take(affected, tried)
        self.before.take(self._on_the_old_side, tried)
        self._run_old_python_tests()
        unreadable = (each for each in self.old.spec.plan.entries if each.error)
        self.as_it_was.ends |= {x.id: End(x.id, "error", message=x.error or "") for x in unreadable}

    def run_what_is_missing(self) -> None:
        """Run today's model on what the record skipped, and on edited cases as they were."""
        pairs = self.pairing.pairs
        both = {case: own_case(self._entries[case]) for case in self.before.values}
        skipped = {x: both[x] for x in both if self.run.cases[x].outcome == "unaffected"}
        earlier = {
            case: case_from(self.old.spec.plan.files[twin.path], twin.index or 0, like)
            for case in self.own_cases
            if case in pairs and not pairs[case].is_comparable
            for twin in [pairs[case].old.entry]
            for like in [replace(self._entries[case], key=twin.key)]
        }
        tried = self._try(self.new, [*skipped.values(), *earlier.values()], PROBE)
        self.now.take(skipped, tried)
        self.as_it_was_now.take(earlier, tried)
        moved = sorted(filter(self.has_moved, both), key=lambda x: not self.run.cases[x].is_failure)
        for side, cases in ((self.new, both), (self.old, self._on_the_old_side)):
            traced = self._try(side, [cases[x] for x in moved[:_MOST_TRACED]], CALCULATION_PROBE)
            found = self.now if side is self.new else self.before
            found.traces = {case: traced[cases[case].id] for case in moved[:_MOST_TRACED]}

    def values_changed_before(self) -> list[str]:
        """Return the shared values that the same line of code changes on both sides."""

        def trace(cases: Sequence[QueuedCase], names: Sequence[str]) -> list[ChangeTraced]:
            there = [self._as_it_is(x.id) if x.id in self._entries else x for x in cases]
            (tried,) = self.old.run([Trial(there, options={"traces": names}, in_order=True)])
            return [found for each in tried for found in each.all(ChangeTraced)]

        if not (causes := self.run.all(SharedCause)):
            return []
        earlier = self.new.supervisor.shared_changes.find_lines(trace)
        before = {(name, cause.source) for cause in earlier for name in cause.names}
        return [name for x in causes for name in x.names if (name, x.source) in before]

    def has_moved(self, case: str) -> bool:
        return any(old.text != new.text for old, new in self.outputs_of(case))

    def outputs_of(self, case: str) -> Iterator[tuple[OutputValue, OutputValue]]:
        """Yield the two values of each output that both sides have."""
        old, new = self.before.values.get(case, {}), self.now.values.get(case, {})
        for key in (key for key in new if key in old):
            # A variable that the change adds has no value to move from.
            if old[key].text != AN_ERROR or case not in self.own_cases:
                yield old[key], new[key]

    def _select(self) -> Selection:
        try:
            ready = self.old.load()
        except CannotRunError as error:
            raise CannotRunError(f"{self.revision.name} cannot be run: {error}") from None
        assert self.old.selector
        return self.old.selector.select_with(ready, PreviousRecord("this run", self.record, False))

    def _run_old_python_tests(self) -> None:
        """Run the files that have a failure today. A Python test gives no values to compare."""
        files: dict[str, list[Case]] = {}
        for case in self.run.cases.values():
            if case.index is None and case.path in self.old.spec.plan.files:
                files.setdefault(case.path, []).append(case)
        trials = [
            Trial([QueuedCase(x.id, x.path, is_python=True) for x in tests], PROBE, in_order=True)
            for tests in files.values()
            if any(test.outcome in RED for test in tests)
        ]
        self.as_it_was.ends |= {x.case.id: x.end for each in self.old.run(trials) for x in each}

    def _as_it_is(self, case: str) -> QueuedCase:
        entry = self._entries[case]
        return case_from(self.new.spec.plan.files[entry.path], entry.index or 0, entry)

    def _try(self, side: Side, cases: Sequence[QueuedCase], probe: str) -> dict[str, Tried]:
        """Run cases on one side, and return what each gave by its id there."""
        where = self.revision.name if side is self.old else "the working tree"
        (ended,) = side.run([Trial([*dict.fromkeys(cases)], probe)], f"comparing on {where}")
        for each in (x for x in ended if x.end.outcome in UNFINISHED and probe == PROBE):
            why = f"{each.case.id} ended as {each.end.outcome}: {one_line(each.end.message)}"
            raise CannotRunError(f"{where} cannot be run: {why}")
        return {each.case.id: each for each in ended}
