"""The account of `lowtide lint`."""

from collections import Counter
from collections.abc import Iterator

from lowtide.config.quantities import counted
from lowtide.config.text import one_line
from lowtide.plan.findings import Finding
from lowtide.report.document import Block, Text
from lowtide.results import events
from lowtide.results.summary import Summary


def finding_line(finding: Finding) -> Text:
    return Text(one_line(f"{finding.path}:{finding.line}: {finding.rule}: {finding.message}", 1000))


def lint_blocks(summary: Summary, lint: events.Lint) -> Iterator[Block]:
    new, known = summary.new_findings, len(summary.findings) - len(summary.new_findings)
    yield from map(finding_line, new)
    rules = Counter(each.rule for each in new).most_common()
    tally = ": " + ", ".join(f"{count:,} {rule}" for rule, count in rules) if rules else ""
    read = f"{counted(lint.cases, 'case')} of {counted(lint.files, 'file')}"
    found = counted(len(new), "new finding" if known else "finding")
    yield Text(f"{found} in {read}{tally}." + f" The baseline has {known:,} more." * bool(known))
