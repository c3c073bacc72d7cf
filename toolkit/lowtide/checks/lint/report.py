"""The account of `lowtide lint`."""

from collections import Counter

from lowtide.checks.lint.events import Lint
from lowtide.core.config.quantities import counted
from lowtide.core.plan.findings import Finding
from lowtide.core.report.answer import Answer, finding_line, nothing_checked
from lowtide.core.report.document import Text
from lowtide.core.results.events import KnownFindings
from lowtide.core.results.known_findings import Key, new_among
from lowtide.core.results.model import Results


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
