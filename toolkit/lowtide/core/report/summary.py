"""Everything that the reports say, and the one verdict that they all share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lowtide.core.config.errors import Exit, gravest
from lowtide.core.report.answer import Answer, combine
from lowtide.core.results import events, gate
from lowtide.core.results.events import Problem
from lowtide.core.results.model import RED, Case, Results, Run


@dataclass
class Summary(Results):
    """Holds only what journals hold, so that `lowtide report` can always make it again."""

    outside_problems: Sequence[Problem] = ()
    coverage: events.CoverageTotal | None = None
    outside_warnings: Sequence[str] = ()
    answer_for: Callable[[Any], Callable[[Results], Answer] | None] = field(kw_only=True)
    """Takes a journal's header, and gives the `answer` of the command that wrote it."""

    @property
    def warnings(self) -> list[str]:
        """Return what someone should act on, and that fails nothing."""
        why = self.gate.why_no_baseline
        return [*self.outside_warnings, *([f"The baseline was not used: {why}."] if why else ())]

    @cached_property
    def answer(self) -> Answer:
        """Ask each command that made these journals for its answer about its own."""
        journals: list[Any] = [*self.runs, *self.standalone]
        askers = {id(each): self.answer_for(each.header) for each in journals}
        answers = []
        for ask in dict.fromkeys(askers.values()):
            runs = [run for run in self.runs if askers[id(run)] is ask]
            standalone = [each for each in self.standalone if askers[id(each)] is ask]
            answers.append(ask(Results(runs, standalone, self.gate)) if ask else Answer())
        return combine(answers)

    @property
    def has_journals(self) -> bool:
        return bool(self.runs or self.standalone)

    @property
    def folder(self) -> str:
        """Return the folder that the paths of findings start from."""
        return self.runs[0].header.batch.folder if self.runs else self.standalone[0].header.folder

    @cached_property
    def interrupted(self) -> bool:
        """Check whether the one command was interrupted.

        Among several, that only means incomplete.
        """
        runs = [shard for run in self.runs for shard in run.shards or [run]]
        return len({run.header.series for run in runs}) == 1 and any(
            run.last(events.Interrupted) or (run.finish and run.finish.interrupted) for run in runs
        )

    @cached_property
    def _deciding(self) -> list[Run]:
        """Return the runs that count, which are all but those that their own command excuses."""
        excused = set(map(id, self.answer.excused))
        verified = {(run.header.series, run.batch) for run in self.runs if run.header.verifies}
        return [
            run
            for run in self.runs
            if id(run) not in excused
            and (run.header.verifies or (run.header.series, run.batch) not in verified)
        ]

    @property
    def only_selects(self) -> bool:
        return bool(self.runs) and all(run.setup.only_selects for run in self.runs)

    @property
    def compares_costs(self) -> bool:
        """Check whether its runs were made to be measured, as in a sweep, and so get a table."""
        return bool(self.answer.table) or any(run.setup.is_a_measurement for run in self.runs)

    @cached_property
    def problems(self) -> list[Problem]:
        """Return what is wrong, apart from single cases."""
        own = [
            Problem(problem.status, f"{run.label}: {problem.text}", problem.detail)
            for run in self._deciding
            for problem in run.all_problems()
        ]
        found = [*self.outside_problems, *own, *gate.problems(self.gate, self.runs)]
        if (total := self.coverage) and total.required is not None:
            text = f"Coverage is {total.percent or 0:.2f}%, and fail_under is {total.required:g}%"
            found.append(Problem(Exit.FAILED, text))
        return [*found, *self.answer.problems]

    @property
    def refusals(self) -> list[str]:
        """Return why no run could start, if none could. Nothing else is then worth showing."""
        reasons = [[p.text for p in run.problems if p.status == Exit.USAGE] for run in self.runs]
        if self.answer.table or self.outside_problems or not all(reasons):
            return []
        return list(dict.fromkeys(texts[0] for texts in reasons))

    @property
    def has_substance(self) -> bool:
        """Check whether these are worth having in place of earlier results."""
        if self.interrupted:
            return any(case.ended for run in self.runs for case in run.cases.values())
        return bool(self.standalone) or any(run.status != Exit.USAGE for run in self.runs)

    @cached_property
    def failures(self) -> list[tuple[Case, list[Run]]]:
        """Return each case that went wrong, once for all the runs where it did so alike."""
        found: dict[tuple[str, str, str], tuple[Case, list[Run]]] = {}
        for run in self._deciding:
            for case in run.cases.values():
                if case.is_failure and not (self.answer.forgives_failures and case.outcome in RED):
                    found.setdefault((run.batch, case.id, case.outcome), (case, []))[1].append(run)
        return list(found.values())

    @cached_property
    def status(self) -> Exit:
        if self.interrupted:
            return Exit.INTERRUPTED
        statuses = [_status_of(run) for run in self._deciding]
        if set(statuses) != {Exit.NO_CASES}:
            # A filter may well empty one batch of several.
            statuses = [status for status in statuses if status != Exit.NO_CASES]
        if self.answer.forgives_failures:
            statuses = [status for status in statuses if status != Exit.FAILED]
        statuses += [problem.status for problem in self.problems]
        if self.answer.failing:
            statuses.append(Exit.FAILED)
        return gravest([*statuses, self.answer.status])


def _status_of(run: Run) -> Exit:
    if run.setup.is_unaided and run.setup.memory and run.peak_bytes > run.setup.memory:
        return gravest([run.status, Exit.INCOMPLETE])
    return run.status
