"""From records: the formulas and the parameters that no case exercises."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from lowtide.checks.untested.events import Untested
from lowtide.core.plan.findings import Finding
from lowtide.core.plan.parameter_files import line_of_value
from lowtide.selection.exercised import TESTED, Exercised, formula_finding
from lowtide.selection.messages import DefinedFormula
from lowtide.selection.record import Record, RecordedCase


def find_untested(records: Sequence[Record], is_wanted: Callable[[str], bool]) -> Untested:
    """Find what no record tests. `is_wanted` chooses the test files that count."""
    formulas: dict[str, tuple[int, DefinedFormula]] = {}
    last_read: dict[tuple[str, str], str] = {}
    latest: dict[str, tuple[str, str]] = {}
    cases: list[RecordedCase] = []
    for record in records:
        exercised = Exercised(record, is_wanted)
        cases += exercised.cases
        latest |= exercised.definitions.latest
        for level, formula in exercised.formulas():
            formulas[formula.key] = max((level, formula), formulas.get(formula.key, (0, formula)))
        for file, names in exercised.definitions.parameters.items():
            for name, others in names.items():
                dates = map(exercised.last_read, (name, *others))
                last_read[file, name] = max(*dates, last_read.get((file, name), ""))
    findings = [formula_finding(*each) for each in formulas.values() if each[0] != TESTED]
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
