"""Run one batch on both sides, each time only the cases that are still needed."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lowtide.checks.review import exchange
from lowtide.checks.review.exchange import AN_ERROR, PROBE, Values, Wanted
from lowtide.checks.review.pairing import Pairing
from lowtide.core.command.aside import journal_aside
from lowtide.core.command.request import Request
from lowtide.core.command.revision import Revision
from lowtide.core.config.errors import Exit
from lowtide.core.plan.files import written_at
from lowtide.core.plan.planner import Plan, PlannedCase, make_plan
from lowtide.core.results.folder import record_name
from lowtide.core.results.model import UNFINISHED, Run
from lowtide.core.results.reader import read_run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.spec import RunSpec
from lowtide.selection.specs import selecting_without_recording


class CannotCompareError(Exception):
    """The message says why. It is empty if the results say so already."""


@dataclass
class Side:
    """All that the runs of one side have found, by that side's own ids."""

    spec: RunSpec
    run: Run
    scratch: Path
    """The folder of the first run, which has the snapshot."""
    values: dict[str, Values]
    folders: list[Path] = field(default_factory=list)

    def trace_of(self, case: str) -> Path | None:
        files = (exchange.trace_file(folder, case) for folder in (self.scratch, *self.folders))
        return next((file for file in files if file.exists()), None)


class Sides:
    """Runs both sides. Today's run is the command's own, and the others are made in `scratch`."""

    def __init__(
        self,
        request: Request,
        command_runs: CommandRuns,
        spec: RunSpec,
        revision: Revision,
        scratch: Path,
    ) -> None:
        self._request, self._command_runs = request, command_runs
        self._revision, self._scratch = revision, scratch
        self._spec = spec
        self.borrowed: list[str] = []
        """The files that git ignores and that the old side needed."""

    def run_today(self) -> None:
        out, batch = self._command_runs.out, self._spec.plan.batch.name
        names = [record_name(batch, is_part=each) for each in (False, True)]
        before = {name: written_at(out.path / name) for name in names}
        folder = self._new_folder()
        self._command_runs.run(self._spec, str(folder))
        journal = self._command_runs.journals[-1]
        self.new = Side(self._spec, read_run(journal), folder, exchange.read_values(journal))
        if self._command_runs.interrupts.received or not self.new.run.manifest:
            raise CannotCompareError
        made = [name for name in names if written_at(out.place(name)) not in (0, before[name])]
        if not made:
            raise CannotCompareError("today's run made no record to choose the old cases with")
        self.record = out.place(made[0])

    def run_the_old_side(self) -> None:
        """Run the old twins of the cases that today's record shows the change can affect."""
        plan = self._old_plan()
        self.pairing = Pairing(plan, self._spec.plan)
        cases = self.new.run.cases
        self.twins = {
            case: pair.old.entry.id for case, pair in self.pairing.pairs.items() if case in cases
        }
        # A Python test gives no values, so its old outcome matters only if it fails today.
        python = {case.path for case in cases.values() if case.index is None and case.is_failure}
        ids = {*self.twins.values(), *python}
        whole = replace(RunSpec.of_whole(plan, self._spec.setup), checkout=self._revision.checkout)
        spec = self._aside(whole, [entry for entry in plan.entries if entry.id in ids])
        wanted = {
            self.twins[case]: self._wanted(case, self.new.values.get(case))
            for case in self._comparable()
        }
        selecting = selecting_without_recording(spec, self._request, self.record)
        self.old = self._run(selecting, wanted)
        # A file that git ignores may have been generated from today's code, and would then hide the
        # change. So the old side gets such files only if it cannot do without them.
        if self._may_lack_a_file() and (borrowed := self._revision.copy_ignored_files()):
            self.borrowed, self.old = borrowed, self._run(selecting, wanted)
        self.old.spec = spec
        self._require_finished(self.old.run, self._revision.name)

    def run_what_is_missing(self) -> None:
        """Get today's values where the record skipped a case, and both traces of any that moved."""
        old, new = self.old, self.new
        ran = [case for case in self._comparable() if self.twins[case] in old.values]
        skipped = {case for case in ran if new.run.cases[case].outcome == "unaffected"}
        wanted = {
            case: self._wanted(case, old.values[self.twins[case]])
            for case in ran
            if case in skipped or (self.has_moved(case) and old.trace_of(self.twins[case]))
        }
        self._run_more(new, wanted, "the working tree")
        untraced = {
            self.twins[case]: self._wanted(case, new.values[case])
            for case in skipped
            if new.trace_of(case) and not old.trace_of(self.twins[case])
        }
        self._run_more(old, untraced, self._revision.name)

    def has_moved(self, case: str) -> bool:
        old, new = self.old.values.get(self.twins[case]), self.new.values.get(case)
        return bool(old and new and exchange.differs(new, exchange.digests_of(old)))

    def _comparable(self) -> list[str]:
        return [case for case in self.twins if self.pairing.pairs[case].is_comparable]

    def _wanted(self, case: str, others: Values | None) -> Wanted:
        digests = None if others is None else exchange.digests_of(others)
        return Wanted(digests, self.new.run.cases[case].is_failure)

    def _old_plan(self) -> Plan:
        plan, revision = self._spec.plan, self._revision
        places = dict.fromkeys(revision.there(target.path) for target in plan.targets)
        if not (paths := [path for path in places if path.exists()]):
            # The country must still be loaded, to compare the two models.
            paths = [Path(tempfile.mkdtemp(dir=revision.folder))]
        batch = revision.batch_there(plan.batch, list(map(str, paths)))
        return make_plan(replace(batch, name=f"{batch.name} on {revision.name}", narrowed=True))

    def _aside(self, spec: RunSpec, entries: Sequence[PlannedCase]) -> RunSpec:
        setup = spec.setup.changed(probes=[PROBE], keyword=None)
        return replace(spec, setup=setup, recording=None).only(entries)

    def _run(self, spec: RunSpec, wanted: Mapping[str, Wanted]) -> Side:
        folder = self._new_folder()
        exchange.write_wanted(folder, wanted)
        journal = journal_aside(self._command_runs, spec, folder)
        if self._command_runs.interrupts.received:
            raise CannotCompareError
        return Side(spec, read_run(journal), folder, exchange.read_values(journal))

    def _run_more(self, side: Side, wanted: Mapping[str, Wanted], where: str) -> None:
        if entries := [entry for entry in side.spec.plan.entries if entry.id in wanted]:
            plan = side.spec.plan
            again = replace(plan, batch=replace(plan.batch, name=f"{plan.batch.name} again"))
            more = self._run(self._aside(replace(side.spec, plan=again), entries), wanted)
            self._require_finished(more.run, where)
            side.values = more.values | side.values
            side.folders.append(more.scratch)

    def _may_lack_a_file(self) -> bool:
        """Check whether the old side did not load, or raised an error that today's does not."""
        if not self.old.run.manifest:
            return True
        return any(
            _has_raised(self.old, twin) and not _has_raised(self.new, case)
            for case, twin in self.twins.items()
        )

    def _require_finished(self, run: Run, where: str) -> None:
        stopped = [case for case in run.cases.values() if case.outcome in UNFINISHED]
        reasons = [
            *(x.reason or x.text for x in run.problems if x.status != Exit.FAILED),
            *(f"{case.label} ended as {case.outcome}" for case in stopped[:1]),
        ]
        if reasons:
            raise CannotCompareError(f"{where} cannot be run: {reasons[0]}")

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))


def _has_raised(side: Side, case: str) -> bool:
    if case not in side.values:
        return case in side.run.cases and side.run.cases[case].is_failure
    return any(value.text == AN_ERROR for value in side.values[case].values())
