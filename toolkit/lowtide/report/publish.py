"""Write every report."""

import json
import sys
from collections.abc import Sequence

from lowtide.folder import OutFolder
from lowtide.report import actions, data, summary, terminal
from lowtide.report.document import Block, Text
from lowtide.report.findings import Findings
from lowtide.report.html import to_html
from lowtide.report.junit import to_junit
from lowtide.report.markdown import to_markdown


def publish(findings: Findings, out: OutFolder, extra: Sequence[Block] = ()) -> None:
    verdict = summary.verdict(findings)
    measurements = [*summary.measurement_blocks(findings), *extra]
    problems = list(summary.problem_blocks(findings))
    failures = list(summary.failure_blocks(findings))
    page = [verdict, *problems, *measurements, *failures]
    # Quickest and most read first: a cancelled job has ten seconds left.
    actions.append_summary(page)
    out.write("summary.md", to_markdown(page))
    out.write("results.json", json.dumps(data.results(findings)) + "\n")
    out.write("benchmark.json", json.dumps(data.benchmark_entries(findings), indent=1) + "\n")
    out.write("junit.xml", to_junit(findings))
    out.write("report.html", to_html(findings, [verdict, *problems, *measurements], failures))
    actions.annotate(findings)
    if findings.refusals:
        for text in findings.refusals:
            terminal.say(f"lowtide: error: {text}", sys.stderr)
        return
    # A terminal shows the end of its output, so there the verdict comes last.
    closing = Text(f"\n{verdict.text} Reports are in {out.path}", verdict.tone)
    terminal.show([*failures, *measurements, *problems, closing])
