"""From records: the formulas and the parameters that no case exercises."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lowtide.plan.findings import Finding
from lowtide.protocol.messages import DefinedFormula, Definitions
from lowtide.results.events import Untested
from lowtide.selection import dependencies as d
from lowtide.selection.parameters import covering
from lowtide.selection.record import Record, RecordedCase

_NEVER_RUN, _ONLY_THE_DEFAULT, _TESTED = range(3)
# In a country with few parameters, an ordinary test may well read most of them.
_FEWEST_IN_A_LISTING = 100


def find_untested(records: Sequence[Record], is_wanted: Callable[[str], bool]) -> Untested:
    """What any record tests is tested. `is_wanted` chooses the test files that count."""
    formulas: dict[str, tuple[int, DefinedFormula]] = {}
    parameters: dict[tuple[str, str], bool] = {}
    cases: list[RecordedCase] = []
    for record in records:
        definitions, (used, ran) = record.head.definitions, _used(record, is_wanted)
        assert definitions
        cases += ran
        for level, formula in _formulas(definitions, used):
            formulas[formula.key] = max((level, formula), formulas.get(formula.key, (0, formula)))
        for key, is_read in _parameters(definitions, used):
            parameters[key] = is_read or parameters.get(key, False)
    findings = [_finding(*each) for each in formulas.values() if each[0] != _TESTED]
    findings += [
        Finding("never-read", file, 1, f"no case reads {name}", name)
        for (file, name), is_read in parameters.items()
        if not is_read
    ]
    of_formulas = Counter(formula.file for _, formula in formulas.values())
    of_parameters = Counter(file for file, _ in parameters)
    defined = {x: (of_formulas[x], of_parameters[x]) for x in sorted(of_formulas | of_parameters)}
    wanted = sum(is_wanted(case.path) for record in records for case in record.head.cases)
    return Untested(
        sorted(findings, key=lambda each: (each.path, each.line, each.name or "")),
        defined,
        sum(len(case.tests) or 1 for case in cases),
        sum(not case.passed for case in cases),
        wanted - len(cases),
    )


def _used(record: Record, is_wanted: Callable[[str], bool]) -> tuple[set[str], list[RecordedCase]]:
    """All that the wanted cases depend on, and those of them that ran."""
    head, ran = record.head, []
    assert head.definitions
    leaves = {
        d.PARAMETER + name for names in head.definitions.parameters.values() for name in names
    }
    of_a_leaf = np.array([d.split_dates(name)[0] in leaves for name in head.columns], bool)
    of_a_parameter = np.array([x.startswith((d.PARAMETER, d.UNDER)) for x in head.columns], bool)
    most = max(len(leaves) // 2, _FEWEST_IN_A_LISTING)
    used = np.zeros(len(head.columns), bool)
    rows = itertools.islice(record.rows(), len(head.links), None)
    for case, flags in zip(head.cases, rows, strict=True):
        if is_wanted(case.path) and (case.passed or flags.any()):
            ran.append(case)
            # As one does that checks the units or the dates of every parameter.
            is_a_listing = case.position is None and np.count_nonzero(flags & of_a_leaf) > most
            used |= flags & ~of_a_parameter if is_a_listing else flags
    return set(itertools.compress(head.columns, used.tolist())), ran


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


def _parameters(definitions: Definitions, used: set[str]) -> Iterator[tuple[tuple[str, str], bool]]:
    """Only a read at a date counts. Code that lists or copies parameters tests none of them."""
    reads = {name.partition("[")[0] for name, dates in map(d.split_dates, used) if dates}
    reads.discard(d.UNDER)

    def is_read(name: str) -> bool:
        return not reads.isdisjoint(covering(name))

    indexes = dict(definitions.uprates)
    while due := [index for index, uprated in indexes.items() if any(map(is_read, uprated))]:
        reads.update(d.PARAMETER + index for index in due)
        indexes = {index: uprated for index, uprated in indexes.items() if index not in due}
    for file, names in definitions.parameters.items():
        for name, others in names.items():
            yield (file, name), any(map(is_read, (name, *others)))


def _finding(level: int, formula: DefinedFormula) -> Finding:
    which = f"the formula of {formula.variable}" + f" from {formula.start}" * bool(formula.start)
    rule, message = (
        ("never-run", f"no case runs {which}")
        if level == _NEVER_RUN
        else ("always-default", f"{which} gives its default value in every case")
    )
    return Finding(rule, formula.file, formula.line, message, formula.variable, since=formula.start)
