"""What the cases of a record exercise: which formulas they run, and which values they read."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lowtide.core.plan.parameter_files import EVERY_BRACKET
from lowtide.core.results.events import Finding
from lowtide.selection import dependencies as d
from lowtide.selection.messages import DefinedFormula
from lowtide.selection.parameters import covering, value_as_loaded
from lowtide.selection.record import Record, RecordedCase

NEVER_RUN, ONLY_THE_DEFAULT, TESTED = range(3)
# In a country with few parameters, an ordinary test may well read most of them.
_FEWEST_IN_A_LISTING = 100

_Groups = dict[frozenset[str], set[str]]
"""What cases depend on, by the parameters that their reforms replace."""


class Exercised:
    """Tells from a record which formulas and parameters the cases exercised.

    `is_wanted` chooses the test files that count, and `cases` are those of them that ran.
    """

    def __init__(self, record: Record, is_wanted: Callable[[str], bool]) -> None:
        assert record.head.definitions
        self.definitions = record.head.definitions
        self._groups, self.cases = _used(record, is_wanted)
        self._parameters = record.head.parameters
        self._reads: dict[str, dict[frozenset[str], set[str]]] = {}
        self._brackets: dict[str, dict[str, set[str]]] = {}
        """For each scale and date, the keys of the brackets that were reached."""
        whole = d.READ_WHOLE if record.head.follows_picks else d.UNDER
        for replaced, used in self._groups.items():
            for name, dates in map(d.split_dates, used):
                if name.startswith(d.BRACKET):
                    scale, _, key = name.removeprefix(d.BRACKET).rpartition(".[")
                    for date in dates:
                        self._brackets.setdefault(scale, {}).setdefault(date, set()).add(f"[{key}")
                elif dates and name.startswith((d.PARAMETER, whole)) and name != whole:
                    name = name.replace(whole, d.UNDER).partition("[")[0]
                    self._reads.setdefault(name, {}).setdefault(replaced, set()).update(dates)
        self._inherited: dict[str, str] = {}
        # An index is read whenever a parameter that it uprates is, and may itself be uprated.
        while True:
            uprates = self.definitions.uprates.items()
            found = {index: max(map(self.last_read, names)) for index, names in uprates}
            if found == self._inherited:
                break
            self._inherited = found

    def formulas(self) -> Iterator[tuple[int, DefinedFormula]]:
        """Yield each formula, with how well it is tested."""
        used = set[str]().union(*self._groups.values())
        owners = Counter(formula.function for formula in self.definitions.formulas)
        for formula in self.definitions.formulas:
            if d.GAVE_A_VALUE + formula.key in used:
                yield TESTED, formula
            elif d.GAVE_THE_DEFAULT + formula.key in used:
                yield ONLY_THE_DEFAULT, formula
            else:
                # Another formula may have called it, and then its result was not seen.
                was_called = formula.function in used and owners[formula.function] == 1
                yield TESTED if was_called else NEVER_RUN, formula

    def dates_read(self, name: str) -> set[str]:
        """Return the dates at which a case read the parameter itself.

        Only a read at a date counts. Code that lists or copies parameters tests none of them.
        """
        found = (pair for each in covering(name) for pair in self._reads.get(each, {}).items())
        return {date for replaced, dates in found if name not in replaced for date in dates}

    def reaches(self, scale: str, index: int, date: str) -> bool:
        """Check whether some case's amount fell in a bracket, given that the scale was read."""
        keys = self._brackets.get(scale, {}).get(date, {EVERY_BRACKET})
        threshold = value_as_loaded(self._parameters.get(f"{scale}[{index}].threshold"), date)
        with contextlib.suppress(ValueError):
            return EVERY_BRACKET in keys or f"[{float(threshold)!r}]" in keys
        return False

    def unreached_brackets(self, names: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Yield each bracket of a scale that no amount fell in, with its latest threshold.

        A country may give one scale several names.
        """
        read = [(name, date) for name in names for date in self.dates_read(name)]
        dates = sorted(date for _, date in read)
        for index in itertools.count():
            if (history := self._parameters.get(f"{names[0]}[{index}].threshold")) is None:
                return
            thresholds = [value_as_loaded(history, date) for date in dates]
            is_reached = any(self.reaches(name, index, date) for name, date in read)
            if not is_reached and (in_force := [each for each in thresholds if each != "None"]):
                yield index, in_force[-1]

    def last_read_as_an_index(self, name: str) -> str:
        """Return the last date at which a case read something that this parameter uprates."""
        return self._inherited.get(name, "")

    def last_read(self, name: str) -> str:
        """Return the last date at which the parameter was read in any way, or nothing."""
        return max([*self.dates_read(name), self.last_read_as_an_index(name)])


def _used(record: Record, is_wanted: Callable[[str], bool]) -> tuple[_Groups, list[RecordedCase]]:
    """Return all that the wanted cases depend on, and those of the cases that ran."""
    head, ran = record.head, []
    assert head.definitions
    leaves = {
        d.PARAMETER + name for names in head.definitions.parameters.values() for name in names
    }
    of_a_leaf = np.array([d.split_dates(name)[0] in leaves for name in head.columns], bool)
    of_a_parameter = np.array(
        [x.startswith((d.PARAMETER, d.UNDER, d.READ_WHOLE)) for x in head.columns], bool
    )
    most = max(len(leaves) // 2, _FEWEST_IN_A_LISTING)
    replacing = np.flatnonzero([name.startswith(d.REPLACED) for name in head.columns])
    used: dict[tuple[int, ...], Any] = {}
    rows = itertools.islice(record.rows(), len(head.links), None)
    for case, flags in zip(head.cases, rows, strict=True):
        if is_wanted(case.path) and (case.passed or flags.any()):
            ran.append(case)
            # As one does that checks the units or the dates of every parameter.
            is_a_listing = case.position is None and np.count_nonzero(flags & of_a_leaf) > most
            group = tuple(replacing[flags[replacing]].tolist())
            used[group] = used.get(group, False) | (
                flags & ~of_a_parameter if is_a_listing else flags
            )
    groups: _Groups = {}
    for group, flags in used.items():
        names = (head.columns[number].removeprefix(d.REPLACED) for number in group)
        # A scale whose reform replaces one bracket is still tested by its others.
        replaced = frozenset(name for name in names if "[" not in name)
        groups.setdefault(replaced, set()).update(itertools.compress(head.columns, flags.tolist()))
    return groups, ran


def formula_finding(level: int, formula: DefinedFormula) -> Finding:
    which = f"the formula of {formula.variable}" + (
        f" from {formula.start}" if formula.start else ""
    )
    rule, message = (
        ("never-run", f"no case runs {which}")
        if level == NEVER_RUN
        else ("always-default", f"{which} gives its default value in every case")
    )
    return Finding(rule, formula.file, formula.line, message, formula.variable, since=formula.start)
