"""`lowtide vectors`: its options, its runs and its answer."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config import quantities
from lowtide.core.config.errors import Exit
from lowtide.core.config.quantities import counted
from lowtide.core.config.settings import parse_texts
from lowtide.core.config.text import one_line
from lowtide.core.report.answer import Answer, nothing_checked
from lowtide.core.report.document import Block, Text, Verbatim
from lowtide.core.results.earlier_results import Key, new_among, read_known
from lowtide.core.results.events import Finding, Findings, KnownFindings
from lowtide.core.results.model import Case, Results
from lowtide.core.run.command_runs import CommandRuns

_MOST_REASONS = 10


def _add_arguments(parser: Parser) -> None:
    options.add_sharded_run(parser)
    options.add_known_findings(parser)
    parser.group = Group.MEMORY
    parser.value("--budget", "SIZE", quantities.parse_size, "the same as --memory", dest="memory")


def _main(request: Request) -> Exit:
    known = read_known(request.given.get("baseline"), key_of)
    out = request.open_out_folder()
    setup = request.budgeted().changed(probes=[], fail_on_changed_shared=False)
    ignored = request.chosen("vectors-ignore", ())
    setup = setup.with_probe("lowtide.checks.vectors.probe", vectors_ignore=ignored)
    specs = make_specs(request, setup, only_yaml=True)

    def work(command_runs: CommandRuns) -> None:
        command_runs.run_all(specs)
        if known and command_runs.journals:
            command_runs.append(known)

    return execute(request, out, len(specs), work)


def example_name(finding: Finding) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", finding.name or "")
    return f"examples/{name}{'-edits' if finding.rule == 'edits-a-result' else ''}.yaml"


def key_of(finding: Finding) -> Key:
    # Either of the other two rules means that the formula is wrong for many households.
    rule = finding.rule if finding.rule == "edits-a-result" else "depends-on-others"
    return rule, finding.name or "", ""


def answer(results: Results) -> Answer:
    found = [finding for each in results.all(Findings) for finding in each.findings]
    found.sort(key=lambda each: (each.path, each.line, len(each.example), each.message))
    once: dict[Key, Finding] = {}
    for finding in found:
        once.setdefault(key_of(finding), finding)
    findings = list(once.values())
    new = new_among(findings, results.last(KnownFindings), key_of)
    return Answer(
        list(_blocks(results.cases, new, len(findings) - len(new))),
        findings=findings,
        failing=new,
        problems=[nothing_checked("no case could be checked")] if results.skips_every_case else [],
        files={example_name(each): each.example for each in findings if each.example},
        omits=frozenset({"totals", "costs"}),
    )


def _blocks(cases: Sequence[Case], new: Sequence[Finding], known: int) -> Iterator[Block]:
    for each in new:
        yield Text(one_line(f"{each.path}:{each.line}: {each.rule}: {each.name}"), "bad")
        example = f"A case that shows it: {example_name(each)}, beside the report"
        if not each.example:
            example = "No YAML case was found that fails now and would pass after a fix."
        yield Verbatim(f"{one_line(each.message, 1000)}\n{example}")
    checked = sum(case.outcome == "passed" for case in cases)
    found = counted(len(new), "new finding" if known else "finding")
    more = f", and {known:,} that the baseline has" if known else ""
    yield Text(f"{found}{more}. {checked:,} of {counted(len(cases), 'case')} could be checked.")
    reasons = Counter(case.message for case in cases if case.outcome == "skipped")
    for reason, count in reasons.most_common(_MOST_REASONS):
        why = one_line(reason, 400).removeprefix("Skipped: ") or "pytest left it out"
        yield Text(f"Not checked, because {why}: {count:,}")
    if len(reasons) > _MOST_REASONS:
        yield Text(f"results.json has {counted(len(reasons) - _MOST_REASONS, 'more reason')}.")


COMMAND = Command(
    "tests",
    _add_arguments,
    _main,
    answer,
    {"vectors-ignore": parse_texts},
)
