"""The account of `lowtide vectors`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from lowtide.core.config.quantities import counted
from lowtide.core.config.text import one_line
from lowtide.core.plan.findings import Finding
from lowtide.core.report.answer import Answer, nothing_checked
from lowtide.core.report.document import Block, Text, Verbatim
from lowtide.core.results.events import Findings, KnownFindings
from lowtide.core.results.known_findings import Key, new_among
from lowtide.core.results.model import Case, Results

_MOST_REASONS = 10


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
