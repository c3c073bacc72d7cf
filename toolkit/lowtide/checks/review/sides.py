"""Run one batch on both sides: today's for its verdict, and then each for what is still needed."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

import msgspec

from lowtide.checks.review.events import PROBE, TOPIC, Gave
from lowtide.core.command.request import Request
from lowtide.core.command.revision import Revision
from lowtide.core.config.setup import CALCULATION_PROBE
from lowtide.core.plan.files import written_at
from lowtide.core.plan.pairing import Pairing
from lowtide.core.results.calculations import OutputValues
from lowtide.core.results.events import End, Selection
from lowtide.core.results.folder import record_name
from lowtide.core.results.journal import read_spool
from lowtide.core.results.model import RED, UNFINISHED, Case
from lowtide.core.results.reader import read_run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.queues import QueuedCase
from lowtide.core.run.side import CannotRunError, Side
from lowtide.core.run.spec import PreviousRecord, RunSpec
from lowtide.core.run.trials import Trial, Tried, own_case
from lowtide.selection.specs import taking_a_snapshot

# A trace takes several times as long as its case, and a change to an index can move every case.
_MOST_TRACED = 1000


@dataclass
class Found:
    """What one side gave, by the id of today's case."""

    ends: dict[str, End] = field(default_factory=dict)
    values: dict[str, OutputValues] = field(default_factory=dict)
    traces: dict[str, Tried] = field(default_factory=dict)

    def take(self, tried: Mapping[str, Tried]) -> None:
        for case, each in tried.items():
            self.ends[case] = each.end
            if gave := each.last(Gave):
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

    def run_the_old_side(self) -> None:
        """Run the old twins of the cases that today's record shows the change can affect."""
        self.selection = self._select()
        reasons = self.selection.reasons()
        twins = {x: pair.old.entry for x, pair in self.pairing.pairs.items() if x in self.run.cases}
        self._twins = {
            case: own_case(twin)
            for case, twin in twins.items()
            if not twin.error and (self.selection.everything or twin.id in reasons)
        }
        self.unaffected = {x for x in twins.keys() - self._twins.keys() if not twins[x].error}
        self.before.ends = {
            x: End(x, "error", message=twins[x].error) for x in twins if twins[x].error
        }
        self.before.take(self._try(self.old, self._twins, PROBE))
        self._run_old_python_tests()

    def run_what_is_missing(self) -> None:
        """Get today's values where the record skipped a case, and both traces of any that moved."""
        ran = {x: own_case(self.pairing.pairs[x].new.entry) for x in self.before.values}
        ran = {x: case for x, case in ran.items() if self.pairing.pairs[x].is_comparable}
        skipped = {x: ran[x] for x in ran if self.run.cases[x].outcome == "unaffected"}
        self.now.take(self._try(self.new, skipped, PROBE))
        moved = sorted(filter(self.has_moved, ran), key=lambda x: not self.run.cases[x].is_failure)
        for side, cases, found in ((self.new, ran, self.now), (self.old, self._twins, self.before)):
            chosen = {case: cases[case] for case in moved[:_MOST_TRACED]}
            found.traces = self._try(side, chosen, CALCULATION_PROBE)

    def has_moved(self, case: str) -> bool:
        old, new = self.before.values.get(case, {}), self.now.values.get(case, {})
        return any(old[key].text != new[key].text for key in old.keys() & new.keys())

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
        self.before.take({x.case.id: x for each in self.old.run(trials) for x in each})

    def _try(self, side: Side, cases: Mapping[str, QueuedCase], probe: str) -> dict[str, Tried]:
        """Run cases on one side, and return what each gave by the key that it was given under."""
        if not cases:
            return {}
        where = self.revision.name if side is self.old else "the working tree"
        (ended,) = side.run([Trial([*cases.values()], probe)], f"comparing on {where}")
        for each in (x for x in ended if x.end.outcome in UNFINISHED and probe == PROBE):
            why = f"{each.case.id} ended as {each.end.outcome}"
            raise CannotRunError(f"{where} cannot be run: {why}")
        by_id = {each.case.id: each for each in ended}
        return {key: by_id[case.id] for key, case in cases.items()}
