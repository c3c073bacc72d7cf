"""Write every report."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from lowtide.core.report import actions, data, failures, overview, terminal
from lowtide.core.report.answer import Answer, finding_line
from lowtide.core.report.document import Text
from lowtide.core.report.html import to_html
from lowtide.core.report.junit import to_junit
from lowtide.core.report.markdown import to_markdown
from lowtide.core.report.summary import Summary
from lowtide.core.report.terminal import Output
from lowtide.core.results.events import Finding
from lowtide.core.results.folder import OutFolder

# A cancelled job has a few seconds left, and the files that list every case take longer for more.
_MOST_CASES_IN_A_HURRY = 5000


def publish(
    summary: Summary,
    out: OutFolder | None,
    output: Output,
    *,
    in_a_hurry: bool = False,
    names_folder: bool = True,
) -> None:
    """Write every report. Without `out`, write only to the terminal and to Actions."""
    verdict = overview.verdict(summary)
    measurements = list(overview.measurement_blocks(summary))
    problems = list(overview.problem_blocks(summary))
    lines, causes = list(failures.line_blocks(summary)), list(failures.cause_blocks(summary))
    answer = summary.answer
    totals = list(overview.total_blocks(summary))
    page = [verdict, *totals, *answer.blocks, *lines, *problems, *causes, *measurements]
    is_cut_short = (
        in_a_hurry and sum(len(run.cases) for run in summary.runs) > _MOST_CASES_IN_A_HURRY
    )
    is_wanted = output.json or (out and not is_cut_short)
    results = json.dumps(data.results(summary)) + "\n" if is_wanted else ""
    actions.append_summary(page)
    if out:
        out.write("summary.md", to_markdown(page))
    if out and not is_cut_short:
        out.write("results.json", results)
        out.write("benchmark.json", json.dumps(data.benchmark_entries(summary), indent=1) + "\n")
        out.write("junit.xml", to_junit(summary))
        failed = [*problems, *failures.cause_blocks(summary, with_yaml=True)]
        sections = failed, answer.page or answer.blocks, [*measurements, *lines]
        out.write("report.html", to_html(summary, verdict, totals, *sections))
        for name, content in answer.files.items():
            out.write(name, content)
    if output.json:
        terminal.emit(results, output.standard_output)
    with output.answering():
        actions.annotate(summary)
    if summary.refusals:
        for text in summary.refusals:
            terminal.say(f"lowtide: error: {text}", sys.stderr)
        return
    where = "The earlier results were kept."
    if out and is_cut_short:
        where = f"The summary is in {_shown(out.path)}, and `lowtide report` makes the rest."
    elif out:
        where = f"Report: {_shown(out.path / 'report.html')}"
    if not output.details:
        measurements = list(overview.run_blocks(summary))
        lines = list(failures.line_blocks(summary, is_brief=True))
        if "failures" in answer.omits:
            causes = lines = []
    said = answer.blocks if output.details else answer.screen or answer.blocks
    if output.quiet:
        measurements, totals = [], []
        said = said if answer.findings is None else list(map(finding_line, _to_act_on(answer)))
    shown = [*causes, *said, *measurements, *problems, *lines]
    gap = [Text("")] if any(not isinstance(block, Text) for block in shown) else []
    last = Text(f"{verdict.text} {where}" if names_folder else verdict.text, verdict.tone)
    # A terminal shows the end of its output, so there the verdict comes last.
    with output.answering():
        terminal.show([*shown, *gap, *totals, last])


def _shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _to_act_on(answer: Answer) -> Sequence[Finding]:
    """Return the findings to print by themselves. Those that a baseline has are left out."""
    others = answer.findings or () if answer.forgives_failures else ()
    return [*answer.failing, *answer.warned] or others
