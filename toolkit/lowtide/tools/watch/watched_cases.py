"""The cases that are watched, their latest outcomes, and which of them an edit has made due."""

import os
import sys
from collections.abc import Iterable, Sequence

from lowtide.core.plan.batch import YAML_SUFFIXES
from lowtide.core.plan.case_search import holds_cases
from lowtide.tools.watch.bodies import edited_functions
from lowtide.tools.watch.files import Versions
from lowtide.tools.watch.messages import Outcome, Planned, RerunEnded


class WatchedCases:
    """A case stays due until it has a new outcome, so a cancelled run loses nothing."""

    def __init__(self, targets: dict[str, str]) -> None:
        """Watch the paths, each given with its selector. With none, case files are taken up."""
        self._targets, self._takes_up = targets, not targets
        self._files: dict[str, str] = {}
        """The path of each known test file, by its name."""
        self.outcomes: dict[str, Outcome] = {}
        self._formulas: dict[str, frozenset[str]] = {}
        self._current: set[str] = set()
        """The cases whose outcomes still hold."""
        self._due_files: set[str] = set()
        self._is_all_due = bool(targets)

    @property
    def failures(self) -> list[Outcome]:
        return [each for each in self.outcomes.values() if each.failure]

    @property
    def is_due(self) -> bool:
        return bool(self.due_paths())

    def due_paths(self) -> list[str]:
        """Return the paths to plan the next run from."""
        if self._is_all_due:
            return [given for given, path in self._targets.items() if os.path.exists(path)]
        paths = []
        for file in sorted(filter(os.path.exists, self._due_files)):
            paths += [given for given, path in self._targets.items() if path == file] or [file]
        return paths

    def skipped(self) -> list[str]:
        return sorted(self._current)

    def take_up(self, files: Iterable[str]) -> None:
        if self._takes_up:
            self._targets |= {file: file for file in files if file.endswith(YAML_SUFFIXES)}

    def make_all_due(self) -> None:
        self._current.clear()
        self._is_all_due = True

    def make_due(self, cases: Iterable[Outcome]) -> None:
        for each in cases:
            self._current.discard(each.case)
            self._due_files.add(self._files.get(each.path, each.path))

    def note_changes(self, paths: Sequence[str], old: Versions, new: Versions) -> None:
        known = set(self._files.values())
        for path in paths:
            if path.endswith(YAML_SUFFIXES) and (path in known or holds_cases(path)):
                self._case_file_changed(path)
            elif (formulas := _edited_formulas(path, old, new)) is None:
                self.make_all_due()
            else:
                self._formulas_changed(path, formulas)

    def planned(self, message: Planned) -> None:
        self._files |= message.files
        # A Python test may have been renamed or deleted, and its file is about to run whole.
        self._forget(x for x in self.outcomes.values() if x.path in message.files and not x.is_case)
        self._forget(
            x for x in self.outcomes.values() if not os.path.exists(self._files.get(x.path, ""))
        )

    def note_outcome(self, outcome: Outcome) -> None:
        self.outcomes[outcome.case] = outcome
        self._formulas.pop(outcome.case, None)
        if outcome.is_case:
            self._current.add(outcome.case)

    def ended(self, message: RerunEnded) -> None:
        self._due_files, self._is_all_due = set(), False
        # A case that changed a shared value may have decided the outcome of any other.
        if not message.problems:
            for case, formulas in message.formulas.items():
                self._formulas[case] = frozenset(map(sys.intern, formulas))

    def _case_file_changed(self, path: str) -> None:
        self.take_up([path])
        if any(f"{path}/".startswith(f"{target}/") for target in self._targets.values()):
            self._forget(x for x in self.outcomes.values() if self._files.get(x.path) == path)
            self._due_files.add(path)

    def _formulas_changed(self, path: str, formulas: set[str]) -> None:
        def is_affected(outcome: Outcome) -> bool:
            ran = self._formulas.get(outcome.case) if outcome.is_case else None
            # The line in a failure's text may have moved, too.
            if ran is None or (outcome.failure and any(x.startswith(f"{path}:") for x in ran)):
                return True
            return not ran.isdisjoint(formulas)

        self.make_due(list(filter(is_affected, self.outcomes.values())))
        if self._takes_up:
            self._due_files |= self._targets.keys() - self._files.values()

    def _forget(self, outcomes: Iterable[Outcome]) -> None:
        for each in list(outcomes):
            del self.outcomes[each.case]
            self._current.discard(each.case)
            self._formulas.pop(each.case, None)


def _edited_formulas(path: str, old: Versions, new: Versions) -> set[str] | None:
    """Return the formulas whose bodies differ, or None if anything else in the file does.

    Any other function may be cached, so that only the first case that uses it is seen to run it.
    """
    before, now = (each[path].source if path in each else None for each in (old, new))
    edited = None if before is None or now is None else edited_functions(before, now)
    if edited is None or not all(".formula" in name for name in edited):
        return None
    return {f"{path}:{name}" for name in edited}
