"""`lowtide untested`: where it gets its records, and the gaps that they show."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from lowtide.checks.untested import report
from lowtide.checks.untested.report import Untested
from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute, publish_findings
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.plan.files import written_at
from lowtide.core.plan.parameter_files import dated_values, line_of_value
from lowtide.core.results import events
from lowtide.core.results.earlier_results import read_known
from lowtide.core.results.events import Finding
from lowtide.core.results.folder import record_name
from lowtide.core.results.reader import read_run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.selection.exercised import TESTED, Exercised, formula_finding
from lowtide.selection.messages import DefinedFormula
from lowtide.selection.record import Record, RecordedCase, UnusableError, whole_records
from lowtide.selection.specs import recording


def _add_arguments(parser: Parser) -> None:
    options.add_run(parser)
    options.add_known_findings(parser)
    parser.group = Group.OWN
    text = "use the record in this result folder, and run nothing"
    parser.value("--from", "DIR", Path, text, dest="records")


def _main(request: Request) -> Exit:
    known = read_known(request.given.get("baseline"), report.key_of)
    if folder := request.given.get("records"):
        return _from_records(request, folder, known)
    out = request.open_out_folder()
    setup = request.budgeted().changed(fail_on_changed_shared=False)
    specs = [recording(spec, request) for spec in make_specs(request, setup)]
    earlier = {file: written_at(file) for file in out.path.glob("records/*.npz")}

    def work(command_runs: CommandRuns) -> None:
        command_runs.run_all(specs)
        statuses = {read_run(journal).status for journal in command_runs.journals}
        if command_runs.interrupts.received or not statuses & {Exit.OK, Exit.FAILED}:
            return
        # Without every case, formulas would be listed that are tested.
        if Exit.INCOMPLETE in statuses or Exit.USAGE in statuses:
            return
        files = [x for x in out.path.glob("records/*.npz") if written_at(x) != earlier.get(x)]
        if len(files) < len(specs):
            text = "the run made no record, so lowtide cannot tell what is untested"
            command_runs.append(events.Problem(Exit.INCOMPLETE, text))
            return
        found = find_untested(list(map(_read, files)), lambda path: True)
        for event in filter(None, [found, known]):
            command_runs.append(event)

    return execute(request, out, len(specs), work)


def _from_records(request: Request, folder: Path, known: events.KnownFindings | None) -> Exit:
    request.refuse(
        "with --from, which runs nothing",
        *("extensions", "reforms", "only_variables", "ignore_variables", "name_filter", "keyword"),
    )
    files = [_record_in(folder, name) for name in request.cases.batch]
    if not (files := files or sorted(folder.glob("records/*.npz"))):
        raise InputError(f"{folder} holds no record: make one with `lowtide run --record`")
    records = whole_records({file: _read(file) for file in files})
    found = find_untested(records, _under(request.cases.paths, request.settings.folder))
    if not found.cases:
        raise InputError(
            f"the record in {folder} has no case in {', '.join(request.cases.paths) or 'it'}"
        )
    return publish_findings(request, request.open_out_folder(), found, known)


def _record_in(folder: Path, batch: str) -> Path:
    whole, part = (folder / record_name(batch, is_part=each) for each in (False, True))
    return part if part.exists() and not whole.exists() else whole


def _under(paths: Sequence[str], project: Path) -> Callable[[str], bool]:
    """Make a test for whether a recorded file lies under one of the paths."""
    tops = {os.path.relpath(path, base) for path in paths for base in (".", project)}
    starts = tuple(f"{top}/" for top in tops)
    return lambda file: not tops or "." in tops or f"{file}/".startswith(starts)


def _read(file: Path) -> Record:
    try:
        record = Record.from_bytes(file.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except UnusableError as error:
        raise InputError(f"the record {file} {error}") from None
    if record.head.definitions is None:
        raise InputError(
            f"the record {file} does not say what each formula gave, because an earlier lowtide "
            "made it or some of it: make a new one with `lowtide run --record`"
        )
    return record


def find_untested(records: Sequence[Record], is_wanted: Callable[[str], bool]) -> Untested:
    """Find what no record tests. `is_wanted` chooses the test files that count."""
    formulas: dict[str, tuple[int, DefinedFormula]] = {}
    last_read: dict[tuple[str, str], str] = {}
    latest: dict[str, tuple[str, str]] = {}
    cases: list[RecordedCase] = []
    unreached: dict[tuple[str, str], dict[int, str]] = {}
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
                if any(map(exercised.dates_read, (name, *others))):
                    own = dict(exercised.unreached_brackets([name, *others]))
                    known = unreached.get((file, name), own)
                    unreached[file, name] = {n: own[n] for n in own if n in known}
    findings = [formula_finding(*each) for each in formulas.values() if each[0] != TESTED]
    for (file, name), date in last_read.items():
        since, first_date_to_read = latest.get(name, ("", ""))
        if not date:
            findings.append(Finding("never-read", file, 1, f"no case reads {name}", name))
        elif date < first_date_to_read:
            text = f"no case reads the value of {name} from {since}"
            line = line_of_value(Path(file), name, since)
            findings.append(Finding("value-never-read", file, line, text, name, since=since))
    for (file, name), brackets in unreached.items():
        values = [x for x in dated_values(Path(file)) if x.belongs_to(name)] if brackets else []
        for index, threshold in brackets.items():
            lines = (x.line for x in values if x.part.startswith(f"[{index}]"))
            text = f"no case has an amount in the bracket of {name} that starts at {threshold}"
            findings.append(
                Finding("value-never-read", file, next(lines, 1), text, f"{name}[{index}]")
            )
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


COMMAND = Command("tests", _add_arguments, _main, report.answer)
