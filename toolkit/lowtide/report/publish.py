"""Write every report."""

import json
import sys
from pathlib import Path

from lowtide.report import actions, answers, brief, data, failures, overview, terminal, variables
from lowtide.report.document import Text
from lowtide.report.html import to_html
from lowtide.report.junit import to_junit
from lowtide.report.markdown import to_markdown
from lowtide.results import events
from lowtide.results.folder import OutFolder
from lowtide.results.summary import Summary

# A cancelled job has a few seconds left, and the files that list every case take longer for more.
_MOST_CASES_IN_A_HURRY = 5000


def publish(
    summary: Summary,
    out: OutFolder | None,
    *,
    in_a_hurry: bool = False,
    names_folder: bool = True,
    details: bool = False,
) -> None:
    """Without `out`, to the terminal and to Actions only."""
    verdict = overview.verdict(summary)
    measurements = list(overview.measurement_blocks(summary))
    problems = list(overview.problem_blocks(summary))
    lines, causes = list(failures.line_blocks(summary)), list(failures.cause_blocks(summary))
    answer = answers.answer_blocks(summary)
    totals = list(brief.total_blocks(summary))
    page = [verdict, *totals, *answer, *lines, *problems, *causes, *measurements]
    is_cut_short = (
        in_a_hurry and sum(len(run.cases) for run in summary.runs) > _MOST_CASES_IN_A_HURRY
    )
    actions.append_summary(page)
    if out:
        out.write("summary.md", to_markdown(page))
    if out and not is_cut_short:
        out.write("results.json", json.dumps(data.results(summary)) + "\n")
        out.write("benchmark.json", json.dumps(data.benchmark_entries(summary), indent=1) + "\n")
        out.write("junit.xml", to_junit(summary))
        failed = [*problems, *failures.cause_blocks(summary, with_yaml=True)]
        sections = failed, list(answers.page_blocks(summary)), [*measurements, *lines]
        out.write("report.html", to_html(summary, verdict, totals, *sections))
        for name, content in answers.files(summary):
            out.write(name, content)
        if profiled := [run for run in summary.runs if "profile" in run.setup.probes]:
            out.write(variables.SPEEDSCOPE, json.dumps(variables.to_speedscope(profiled)))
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
    if not details:
        measurements = list(brief.run_blocks(summary))
        lines = list(failures.line_blocks(summary, is_brief=True))
        if summary.last(events.Updated) or summary.last(events.Explained):
            # The answer says all that these would.
            causes = lines = []
    shown = [*causes, *answer, *measurements, *problems, *lines]
    gap = [Text("")] if any(not isinstance(block, Text) for block in shown) else []
    last = Text(f"{verdict.text} {where * names_folder}", verdict.tone)
    # A terminal shows the end of its output, so there the verdict comes last.
    terminal.show([*shown, *gap, *totals, last])


def _shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
