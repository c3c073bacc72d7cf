"""The cases that are watched, their latest outcomes, and which of them must run next."""

import os
import sys
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from lowtide.core.plan.batch import YAML_SUFFIXES
from lowtide.core.plan.files import lies_in
from lowtide.tools.watch.messages import Outcome, Planned, RerunEnded


class WatchedCases:
    """Knows whether every watched case has run on the files as they are.

    What a change seems to affect decides only which cases run first. An outcome holds only once its
    run has ended, because a worker's last checks come after its last case.
    """

    def __init__(self, targets: dict[str, str]) -> None:
        """Watch the paths, each given with its selector. With none, case files are taken up."""
        self._targets, self._takes_up = targets, not targets
        self.files: dict[str, str] = {}
        """The path of each known test file, by its name."""
        self.outcomes: dict[str, Outcome] = {}
        self.failures: dict[str, Outcome] = {}
        self.problems: list[str] = []
        self._culprits: list[str] = []
        self._functions: dict[str, frozenset[str]] = {}
        self._current: set[str] = set()
        """The cases and Python files whose outcomes hold."""
        self._first: set[str] = set()
        self._edited_files: set[str] = set()
        self._is_all_due = bool(targets)
        self._must_run_whole = self._is_a_part = False
        self._planned: set[str] = set()
        """What the current run holds."""

    @property
    def is_due(self) -> bool:
        return bool(self._is_all_due or self._first or self._edited_files)

    def next_run(self, *, may_split: bool) -> tuple[list[str], list[str], list[str]]:
        """Return the paths to plan the next run from, what it skips, and what it runs first."""
        self._first &= {each.entry for each in self.outcomes.values()}
        others = {each.entry for each in self.outcomes.values()} - self._first
        files = {
            self.files.get(x.path, "") for x in self.outcomes.values() if x.entry in self._first
        }
        files |= self._edited_files
        # A run of its own gives the first cases every worker, and spares them the planning.
        is_worth_splitting = may_split and files and others - self._current
        self._is_a_part = not (
            self._must_run_whole or (self._is_all_due and not is_worth_splitting)
        )
        paths = [given for given, path in self._targets.items() if os.path.exists(path)]
        if self._is_a_part:
            paths = [
                given
                for file in sorted(filter(os.path.exists, files))
                for given in [x for x, path in self._targets.items() if path == file] or [file]
            ]
        first = sorted(self._first, key=lambda entry: entry not in self.failures)
        return paths, sorted(others if self._is_a_part else self._current), first

    def count_others(self, entries: Collection[str]) -> int:
        """Count the tests that have yet to run again, apart from these."""
        due = (x for x in self.outcomes.values() if x.entry not in self._current)
        return sum(each.entry not in entries for each in due)

    def affected_among(self, planned: Planned) -> set[str]:
        edited = {name for name, path in planned.files.items() if path in self._edited_files}
        return {x for x in planned.entries if x in self._first or x.partition("::")[0] in edited}

    def take_up(self, files: Iterable[str]) -> None:
        if self._takes_up:
            self._targets |= {file: file for file in files if file.endswith(YAML_SUFFIXES)}

    def make_all_due(self) -> None:
        self._current.clear()
        self._is_all_due = bool(self._targets)
        self._first.update([*self._culprits, *(each.entry for each in self.failures.values())])
        self.problems, self._culprits = [], []

    def make_failures_due(self) -> None:
        self._begin_again({each.entry for each in self.failures.values()})

    def case_file_changed(self, path: str) -> None:
        self.take_up([path])
        if lies_in(path, self._targets.values()):
            self._forget(x for x in self.outcomes.values() if self.files.get(x.path) == path)
            self._edited_files.add(path)
            self._begin_again(set())

    def file_changed(self, path: str, functions: Collection[str] | None) -> None:
        """Make every case due. `functions` are those that were edited, if nothing else was."""
        self.make_all_due()
        edited, start = {f"{path}:{name}" for name in functions or ()}, f"{path}:"
        for case, ran in self._functions.items() if path.endswith(".py") else ():
            if any(x.startswith(start) for x in ran) if functions is None else ran & edited:
                self._first.add(self.outcomes[case].entry)

    def planned(self, message: Planned) -> None:
        self.files |= message.files
        self._planned = set(message.entries)
        kept = self._planned | self._current
        self._forget(
            each
            for each in self.outcomes.values()
            # A Python test may have been renamed or deleted, and its file is about to run whole.
            if (each.path in self._planned or not (self._is_a_part or each.entry in kept))
        )

    def note_outcome(self, outcome: Outcome) -> None:
        if outcome.functions:
            self._functions[outcome.case] = frozenset(map(sys.intern, outcome.functions))
        self.outcomes[outcome.case] = outcome = replace(outcome, functions=[])
        self.failures.pop(outcome.case, None)
        if outcome.failure:
            self.failures[outcome.case] = outcome

    def ended(self, message: RerunEnded) -> None:
        self._current |= self._planned
        self._planned, self._first, self._edited_files = set(), set(), set()
        self._is_all_due &= self._is_a_part
        self.problems = list(dict.fromkeys([*self.problems, *message.problems]))
        self._culprits += message.culprits
        if message.judges_all_together and not self._must_run_whole:
            self._must_run_whole = True
            if self._is_a_part:
                self.make_all_due()

    def _begin_again(self, entries: set[str]) -> None:
        # A case that changed a shared value may have decided the outcome of any other.
        if self.problems or self._must_run_whole:
            self.make_all_due()
        self._first |= entries
        self._current -= entries

    def _forget(self, outcomes: Iterable[Outcome]) -> None:
        for each in list(outcomes):
            self._current.discard(each.entry)
            for known in (self.outcomes, self.failures, self._functions):
                known.pop(each.case, None)
