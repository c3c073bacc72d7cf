"""From records: the formulas and the parameters that no case exercises."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lowtide.checks.untested.events import Untested
from lowtide.core.plan.findings import Finding
from lowtide.core.plan.parameter_files import line_of_value
from lowtide.selection import dependencies as d
from lowtide.selection.messages import DefinedFormula, Definitions
from lowtide.selection.parameters import covering
from lowtide.selection.record import Record, RecordedCase

_Groups = dict[frozenset[str], set[str]]
"""What cases depend on, by the parameters that their reforms replace."""

_NEVER_RUN, _ONLY_THE_DEFAULT, _TESTED = range(3)
# In a country with few parameters, an ordinary test may well read most of them.
_FEWEST_IN_A_LISTING = 100


def find_untested(records: Sequence[Record], is_wanted: Callable[[str], bool]) -> Untested:
    """Find what no record tests. `is_wanted` chooses the test files that count."""
    formulas: dict[str, tuple[int, DefinedFormula]] = {}
    last_read: dict[tuple[str, str], str] = {}
    latest: dict[str, tuple[str, str]] = {}
    cases: list[RecordedCase] = []
    for record in records:
        definitions, (groups, ran) = record.head.definitions, _used(record, is_wanted)
        assert definitions
        cases += ran
        latest |= definitions.latest
        for level, formula in _formulas(definitions, set().union(*groups.values())):
            formulas[formula.key] = max((level, formula), formulas.get(formula.key, (0, formula)))
        for key, date in _last_reads(definitions, groups):
            last_read[key] = max(date, last_read.get(key, ""))
    findings = [_finding(*each) for each in formulas.values() if each[0] != _TESTED]
    for (file, name), date in last_read.items():
        since, first_date_to_read = latest.get(name, ("", ""))
        if not date:
            findings.append(Finding("never-read", file, 1, f"no case reads {name}", name))
        elif date < first_date_to_read:
            text = f"no case reads the value of {name} from {since}"
            line = line_of_value(Path(file), name, since)
            findings.append(Finding("value-never-read", file, line, text, name, since=since))
    of_formulas = Counter(formula.file for _, formula in formulas.values())
    of_parameters = Counter(file for file, _ in last_read)
    defined = {x: (of_formulas[x], of_parameters[x]) for x in sorted(of_formulas | of_parameters)}
    wanted = sum(is_wanted(case.path) for record in records for case in record.head.cases)
    return Untested(
        sorted(findings, key=lambda each: (each.path, each.line, each.name or "")),
        defined,
        sum(len(case.tests) or 1 for case in cases),
        sum(not case.passed for case in cases),
        wanted - len(cases),
    )


def _used(record: Record, is_wanted: Callable[[str], bool]) -> tuple[_Groups, list[RecordedCase]]:
    """Return all that the wanted cases depend on, and those of the cases that ran."""
    head, ran = record.head, []
    assert head.definitions
    leaves = {
        d.PARAMETER + name for names in head.definitions.parameters.values() for name in names
    }
    of_a_leaf = np.array([d.split_dates(name)[0] in leaves for name in head.columns], bool)
    of_a_parameter = np.array([x.startswith((d.PARAMETER, d.UNDER)) for x in head.columns], bool)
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


def _formulas(definitions: Definitions, used: set[str]) -> Iterator[tuple[int, DefinedFormula]]:
    owners = Counter(formula.function for formula in definitions.formulas)
    for formula in definitions.formulas:
        if d.GAVE_A_VALUE + formula.key in used:
            yield _TESTED, formula
        elif d.GAVE_THE_DEFAULT + formula.key in used:
            yield _ONLY_THE_DEFAULT, formula
        else:
            # Another formula may have called it, and then its result was not seen.
            was_called = formula.function in used and owners[formula.function] == 1
            yield _TESTED if was_called else _NEVER_RUN, formula


def _last_reads(definitions: Definitions, groups: _Groups) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield each parameter's file and name, and the last date at which a case read it, if any.

    Only a read at a date counts. Code that lists or copies parameters tests none of them.
    """
    reads: dict[str, dict[frozenset[str], str]] = {}
    for replaced, used in groups.items():
        for name, dates in map(d.split_dates, used):
            if dates and name != d.UNDER:
                by_group = reads.setdefault(name.partition("[")[0], {})
                by_group[replaced] = max(*dates, by_group.get(replaced, ""))
    inherited: dict[str, str] = {}

    def last_read(name: str) -> str:
        found = (pair for each in covering(name) for pair in reads.get(each, {}).items())
        dates = (date for replaced, date in found if name not in replaced)
        return max(max(dates, default=""), inherited.get(name, ""))

    # An index is read whenever a parameter that it uprates is, and may itself be uprated.
    while True:
        found = {index: max(map(last_read, names)) for index, names in definitions.uprates.items()}
        if found == inherited:
            break
        inherited = found
    for file, names in definitions.parameters.items():
        for name, others in names.items():
            yield (file, name), max(map(last_read, (name, *others)))


def _finding(level: int, formula: DefinedFormula) -> Finding:
    which = f"the formula of {formula.variable}" + (
        f" from {formula.start}" if formula.start else ""
    )
    rule, message = (
        ("never-run", f"no case runs {which}")
        if level == _NEVER_RUN
        else ("always-default", f"{which} gives its default value in every case")
    )
    return Finding(rule, formula.file, formula.line, message, formula.variable, since=formula.start)
