"""`lowtide lint`: its options, the files that it reads, and its answer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from lowtide.checks.lint.rules import Linter
from lowtide.core.command import options
from lowtide.core.command.batches import choose_batches
from lowtide.core.command.execution import publish_findings
from lowtide.core.command.parser import Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.quantities import counted
from lowtide.core.config.settings import parse_texts
from lowtide.core.engines.case_keys import case_keys
from lowtide.core.plan.batch import YAML_SUFFIXES, Batch, Layout, locate, walk
from lowtide.core.plan.case_search import files_with_cases
from lowtide.core.plan.ended_variables import ends_of_variables
from lowtide.core.plan.keys import engine_of_country
from lowtide.core.plan.planner import collector_off
from lowtide.core.report.answer import Answer, finding_line, nothing_checked
from lowtide.core.report.document import Text
from lowtide.core.results.earlier_results import Key, new_among, read_known
from lowtide.core.results.events import Event, Finding, KnownFindings
from lowtide.core.results.model import Results

_RULES = (
    *("either-answer", "accepts-zero", "no-output", "ignored-key", "duplicate-case"),
    *("refused", "uncollected", "unbatched", "output-is-input", "margin-too-wide"),
    "input-dropped",
)


def _add_arguments(parser: Parser) -> None:
    options.add_files(parser)
    options.add_known_findings(parser)


def _main(request: Request) -> Exit:
    known = read_known(request.given.get("baseline"), key_of)
    out = request.open_out_folder()
    batches = choose_batches(request)
    files = {path: (batch, name) for batch in batches for path, name in _case_files(batch)}
    found, cases = _check_cases(files)
    found += _stray_files(request, batches, set(map(str, files)))
    off = request.chosen("lint-ignore", ())
    findings = [each for each in sorted(set(found), key=_place) if each.rule not in off]
    return publish_findings(request, out, Lint(findings, len(files), cases), known)


def _parse_rules(value: object) -> tuple[str, ...]:
    for name in parse_texts(value):
        if name not in _RULES:
            raise InputError(f"{name!r} is not a rule: the rules are {', '.join(_RULES)}")
    return parse_texts(value)


def _case_files(batch: Batch) -> Iterator[tuple[Path, str]]:
    targets, layout = locate(batch)
    for path in (path for target in targets for path in walk(target.path, layout)):
        if path.suffix in YAML_SUFFIXES:
            yield path, layout.name(path)


def _check_cases(files: dict[Path, tuple[Batch, str]]) -> tuple[list[Finding], int]:
    """Lint each file. Duplicates are looked for only within one batch."""
    linters: dict[str, Linter] = {}
    found: list[Finding] = []
    with collector_off():
        for path, (batch, name) in files.items():
            if batch.name not in linters:
                engine = engine_of_country(batch.country)
                ends = {} if batch.options.reforms else ends_of_variables(batch.country)
                linters[batch.name] = Linter(engine, case_keys(engine), ends)
            found += linters[batch.name].check(path, name)
    return found, sum(linter.cases for linter in linters.values())


def _stray_files(request: Request, batches: Sequence[Batch], known: set[str]) -> Iterator[Finding]:
    is_every_batch = not request.cases.paths and not request.cases.batch
    for batch in batches:
        targets, layout = locate(batch)
        for path in (p for t in targets for p in files_with_cases(t.path, known, everywhere=True)):
            if not layout.excludes(path):
                known.add(str(path))
                is_named_right = path.suffix in YAML_SUFFIXES
                why = (
                    "pytest does not enter its folder"
                    if is_named_right
                    else "its name must end in .yaml or .yml"
                )
                yield Finding(
                    "uncollected", layout.name(path), 1, f"the engine never runs this file: {why}"
                )
    folder = request.settings.folder
    if is_every_batch:
        for path in files_with_cases(folder, known, everywhere=False):
            yield Finding(
                "unbatched", Layout([str(folder)]).name(path), 1, "no batch includes this file"
            )


def _place(finding: Finding) -> tuple[str, int, str, str, str]:
    return finding.path, finding.line, finding.rule, finding.message, finding.case


class Lint(Event):
    findings: list[Finding]
    files: int
    cases: int


def key_of(finding: Finding) -> Key:
    return finding.rule, finding.name or "", finding.path, finding.case


def answer(results: Results) -> Answer:
    linted = results.all(Lint)
    findings = [finding for each in linted for finding in each.findings]
    cases, files = sum(each.cases for each in linted), sum(each.files for each in linted)
    new = new_among(findings, results.last(KnownFindings), key_of)
    known = len(findings) - len(new)
    total = counted(len(new), "new finding" if known else "finding")
    total += f" in {counted(cases, 'case')} of {counted(files, 'file')}"
    if rules := Counter(each.rule for each in new).most_common():
        total += ": " + ", ".join(f"{count:,} {rule}" for rule, count in rules)
    total += f". The baseline has {known:,} more." if known else "."
    problems = [] if cases or findings else [nothing_checked("the files hold no case")]
    blocks = [*map(finding_line, new), Text(total)]
    return Answer(blocks, findings=findings, failing=new, problems=problems)


COMMAND = Command("tests", _add_arguments, _main, answer, {"lint-ignore": _parse_rules})
