"""The account of `lowtide vectors`."""

import re
from collections import Counter
from collections.abc import Iterator

from lowtide.config.quantities import counted
from lowtide.config.text import one_line
from lowtide.plan.findings import Finding
from lowtide.report.document import Block, Text, Verbatim
from lowtide.results.summary import Summary

_MOST_REASONS = 10


def example_name(finding: Finding) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", finding.name or "")
    return f"examples/{name}{'-edits' if finding.rule == 'edits-a-result' else ''}.yaml"


def vectors_blocks(summary: Summary) -> Iterator[Block]:
    for each in summary.new_findings:
        yield Text(one_line(f"{each.path}:{each.line}: {each.rule}: {each.name}"), "bad")
        example = f"A case that shows it: {example_name(each)}, beside the report"
        if not each.example:
            example = "No YAML case was found that fails now and would pass after a fix."
        yield Verbatim(f"{one_line(each.message, 1000)}\n{example}")
    cases = [case for run in summary.runs for case in run.cases.values()]
    checked = sum(case.outcome == "passed" for case in cases)
    known = len(summary.findings) - len(summary.new_findings)
    found = counted(len(summary.new_findings), "new finding" if known else "finding")
    more = f", and {known:,} that the baseline has" * bool(known)
    yield Text(f"{found}{more}. {checked:,} of {counted(len(cases), 'case')} could be checked.")
    reasons = Counter(case.message for case in cases if case.outcome == "skipped")
    for reason, count in reasons.most_common(_MOST_REASONS):
        why = one_line(reason, 400).removeprefix("Skipped: ") or "pytest left it out"
        yield Text(f"Not checked, because {why}: {count:,}")
    if len(reasons) > _MOST_REASONS:
        yield Text(f"results.json has {counted(len(reasons) - _MOST_REASONS, 'more reason')}.")
