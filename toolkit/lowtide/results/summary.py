"""Everything that the reports say, and the one verdict that they all share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from lowtide.config.errors import Exit, gravest
from lowtide.plan.findings import Finding
from lowtide.results import events, gate, sweeps
from lowtide.results.events import Problem
from lowtide.results.known import new_among
from lowtide.results.model import RED, Case, E, Run


@dataclass
class Summary:
    """Made of what journals hold and nothing else, so `lowtide report` can always make it again."""

    runs: Sequence[Run]
    outside_problems: Sequence[Problem] = ()
    gate: events.Gate = field(default_factory=events.Gate)
    coverage: events.CoverageTotal | None = None
    outside_warnings: Sequence[str] = ()

    @property
    def warnings(self) -> list[str]:
        """What someone should act on, and that fails nothing."""
        why = self.gate.why_no_baseline
        return [*self.outside_warnings, *([f"The baseline was not used: {why}."] if why else ())]

    def last(self, kind: type[E]) -> E | None:
        """Something that concerns the whole command."""
        return next((found for run in reversed(self.runs) if (found := run.last(kind))), None)

    @cached_property
    def interrupted(self) -> bool:
        """Among the results of several commands, an interrupted one is merely incomplete."""
        runs = [shard for run in self.runs for shard in run.shards or [run]]
        return len({run.header.series for run in runs}) == 1 and any(
            run.last(events.Interrupted) or (run.finish and run.finish.interrupted) for run in runs
        )

    @cached_property
    def _deciding(self) -> list[Run]:
        """Without the runs that were meant to burst, which their diagnosis describes."""
        verified = {run.batch for run in self.runs if run.header.verifies}
        return [
            run
            for run in self.runs
            if (run.header.verifies or run.batch not in verified) and not _is_bisecting(run)
        ]

    @property
    def is_of_vectors(self) -> bool:
        return any("vectors" in run.setup.probes for run in self.runs)

    @cached_property
    def findings(self) -> list[Finding]:
        found = [x for run in self.runs for each in run.all(events.Findings) for x in each.findings]
        found.sort(key=lambda each: (each.path, each.line, len(each.example), each.message))
        once = {(each.name, each.rule == "edits-a-result"): each for each in reversed(found)}
        linted = [
            each for run in self.runs for lint in run.all(events.Lint) for each in lint.findings
        ]
        untested = self.last(events.Untested)
        return [*linted, *reversed(once.values()), *(untested.findings if untested else ())]

    @cached_property
    def new_findings(self) -> list[Finding]:
        known = self.last(events.KnownFindings)
        if known is None:
            # Every country has something untested, so that alone fails nothing.
            return [] if self.last(events.Untested) else self.findings
        return list(new_among(self.findings, known))

    @property
    def only_selects(self) -> bool:
        return bool(self.runs) and all(run.setup.run.only_selects for run in self.runs)

    @property
    def compares_costs(self) -> bool:
        """Whether its runs were made to be measured, as in a sweep, and so get a table."""
        return self.is_comparison or not all(run.setup.run.elastic for run in self.runs)

    @property
    def only_informs(self) -> bool:
        """Whether the command has done its job even though a case has failed."""
        calculated = self.last(events.Calculated)
        return bool(self.last(events.Untested) or (calculated and not calculated.raised))

    @cached_property
    def disagreements(self) -> list[sweeps.Disagreement]:
        return sweeps.disagreements(self.runs)

    @cached_property
    def problems(self) -> list[Problem]:
        """What is wrong, apart from single cases."""
        own = [
            Problem(problem.status, f"{run.label}: {problem.text}", problem.detail)
            for run in self._deciding
            for problem in run.all_problems()
        ]
        found = [*self.outside_problems, *own, *gate.problems(self.gate, self.runs)]
        if (total := self.coverage) and total.required is not None:
            text = f"Coverage is {total.percent or 0:.2f}%, and fail_under is {total.required:g}%"
            found.append(Problem(Exit.FAILED, text))
        if why := self._why_nothing_was_checked():
            found.append(Problem(Exit.NO_CASES, why))
        return found

    def _why_nothing_was_checked(self) -> str | None:
        """Return why a check must not pass although it found nothing, if there is a reason."""
        cases = [case for run in self.runs for case in run.cases.values()]
        is_whole = not any(run.is_one_of_several_shards for run in self.runs)
        are_all_skipped = is_whole and {case.outcome for case in cases} == {"skipped"}
        lint, untested = self.last(events.Lint), self.last(events.Untested)
        if are_all_skipped and any(run.setup.mode in ("vectors", "leaks") for run in self.runs):
            return "no case could be checked"
        if lint and lint.files and not (lint.cases or lint.findings):
            return "the files hold no case"
        if untested and not untested.defined:
            return "no formula or parameter was found in the country's own files"
        return "no case ran" if untested and not untested.cases else None

    @property
    def refusals(self) -> list[str]:
        """If no run could even start, why not. There is then nothing else worth showing."""
        reasons = [[p.text for p in run.problems if p.status == Exit.USAGE] for run in self.runs]
        if self.is_comparison or self.outside_problems or not all(reasons):
            return []
        return list(dict.fromkeys(texts[0] for texts in reasons))

    @property
    def has_substance(self) -> bool:
        """Whether these are worth having in place of earlier results."""
        if self.interrupted:
            return any(case.ended for run in self.runs for case in run.cases.values())
        return any(run.status != Exit.USAGE for run in self.runs)

    @property
    def is_comparison(self) -> bool:
        return bool(self.runs) and all(run.header.compared for run in self.runs)

    @cached_property
    def failures(self) -> list[tuple[Case, list[Run]]]:
        """Each case that went wrong, once for all the runs where it did so alike."""
        found: dict[tuple[str, str, str], tuple[Case, list[Run]]] = {}
        for run in self._deciding:
            for case in run.cases.values():
                if case.is_failure and not (self.only_informs and case.outcome in RED):
                    found.setdefault((run.batch, case.id, case.outcome), (case, []))[1].append(run)
        return list(found.values())

    @cached_property
    def status(self) -> Exit:
        if self.interrupted:
            return Exit.INTERRUPTED
        if any(map(_is_bisecting, self.runs)):
            # Its runs are meant to hit the cap or to be stepped over. Only the answer counts.
            conclusion = self.last(events.Conclusion)
            return conclusion.status if conclusion else Exit.INCOMPLETE
        statuses = [_status_of(run) for run in self._deciding]
        if set(statuses) != {Exit.NO_CASES}:
            # A filter may well empty one batch of several.
            statuses = [status for status in statuses if status != Exit.NO_CASES]
        if self.only_informs:
            statuses = [status for status in statuses if status != Exit.FAILED]
        statuses += [problem.status for problem in self.problems]
        lint = self.last(events.Lint)
        if lint and not (lint.files or lint.findings):
            statuses.append(Exit.NO_CASES)
        if self.disagreements or self.new_findings:
            statuses.append(Exit.FAILED)
        return gravest(statuses)


def _status_of(run: Run) -> Exit:
    if run.setup.is_unaided and run.setup.memory and run.peak_bytes > run.setup.memory:
        return gravest([run.status, Exit.INCOMPLETE])
    return run.status


def _is_bisecting(run: Run) -> bool:
    return bool(run.header.compared and run.header.compared.bisecting)
