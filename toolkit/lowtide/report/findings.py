"""Everything that the reports say, and the one verdict that they all share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lowtide.errors import Exit, gravest
from lowtide.report import sweeps
from lowtide.report.gate import Gate
from lowtide.report.model import Case, Problem, Run


@dataclass
class Findings:
    runs: Sequence[Run]
    outside_problems: Sequence[Problem] = ()
    gate: Gate = field(default_factory=Gate)
    interrupted: bool = False

    @cached_property
    def _deciding(self) -> list[Run]:
        """Without the runs that were meant to burst, which their diagnosis describes."""
        verified = {run.batch for run in self.runs if run.header.get("verifies")}
        return [
            run
            for run in self.runs
            if (run.header.get("verifies") or run.batch not in verified) and not _is_bisecting(run)
        ]

    @cached_property
    def disagreements(self) -> list[sweeps.Disagreement]:
        return sweeps.disagreements(self.runs)

    @cached_property
    def problems(self) -> list[Problem]:
        """What is wrong, apart from single cases."""
        own = [
            Problem(problem.status, f"{run.title}: {problem.text}", problem.detail)
            for run in self._deciding
            for problem in run.problems
        ]
        return [*self.outside_problems, *own, *self.gate.problems(self.runs)]

    @property
    def refusals(self) -> list[str]:
        """If no run could even start, why not. There is then nothing else worth showing."""
        reasons = [[p.text for p in run.problems if p.status == Exit.USAGE] for run in self.runs]
        if self.is_comparison or self.outside_problems or not all(reasons):
            return []
        return list(dict.fromkeys(texts[0] for texts in reasons))

    @property
    def is_comparison(self) -> bool:
        return bool(self.runs) and all("compared" in run.header for run in self.runs)

    @cached_property
    def failures(self) -> list[tuple[Case, list[Run]]]:
        """Each case that started and went wrong, once for all the runs where it did so alike."""
        found: dict[tuple[str, str, str], tuple[Case, list[Run]]] = {}
        for run in self._deciding:
            for case in run.cases.values():
                if case.is_bad and (case.outcome != "not_run" or case.message):
                    found.setdefault((run.batch, case.id, case.outcome), (case, []))[1].append(run)
        return list(found.values())

    @property
    def audit(self) -> list[dict[str, Any]]:
        return [plugin for run in self.runs for plugin in run.audit]

    @property
    def conclusion(self) -> dict[str, Any] | None:
        """What a bisection found."""
        return next((run.conclusion for run in self.runs if run.conclusion), None)

    @cached_property
    def status(self) -> Exit:
        if self.interrupted:
            return Exit.INTERRUPTED
        if any(map(_is_bisecting, self.runs)):
            # Its runs are meant to hit the cap or to be stepped over. Only the answer counts.
            return Exit(self.conclusion["status"]) if self.conclusion else Exit.INCOMPLETE
        statuses = [self._status_of(run) for run in self._deciding]
        if set(statuses) != {Exit.NO_CASES}:
            # A filter may well empty one batch of several.
            statuses = [status for status in statuses if status != Exit.NO_CASES]
        statuses += [p.status for p in (*self.outside_problems, *self.gate.problems(self.runs))]
        if self.disagreements:
            statuses.append(Exit.FAILED)
        return gravest(statuses)

    def _status_of(self, run: Run) -> Exit:
        is_capped = run.setup.mode == "unaided" and run.setup.memory
        if is_capped and run.peak_bytes > (run.setup.memory or 0):
            return gravest([run.status, Exit.INCOMPLETE])
        return run.status


def _is_bisecting(run: Run) -> bool:
    return bool(run.header.get("compared", {}).get("bisecting"))
