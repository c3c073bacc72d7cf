"""Write every report."""

import json
import sys

from lowtide.report import actions, data, failures, overview, terminal, variables
from lowtide.report.document import Text
from lowtide.report.html import to_html
from lowtide.report.junit import to_junit
from lowtide.report.markdown import to_markdown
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
) -> None:
    """Without `out`, to the terminal and to Actions only."""
    verdict = overview.verdict(summary)
    measurements = list(overview.measurement_blocks(summary))
    problems = list(overview.problem_blocks(summary))
    lines, causes = list(failures.line_blocks(summary)), list(failures.cause_blocks(summary))
    page = [verdict, *lines, *problems, *causes, *measurements]
    is_brief = in_a_hurry and sum(len(run.cases) for run in summary.runs) > _MOST_CASES_IN_A_HURRY
    actions.append_summary(page)
    if out:
        out.write("summary.md", to_markdown(page))
    if out and not is_brief:
        out.write("results.json", json.dumps(data.results(summary)) + "\n")
        out.write("benchmark.json", json.dumps(data.benchmark_entries(summary), indent=1) + "\n")
        out.write("junit.xml", to_junit(summary))
        out.write(
            "report.html", to_html(summary, [verdict, *problems, *measurements], [*causes, *lines])
        )
        if profiled := [run for run in summary.runs if "profile" in run.setup.probes]:
            out.write(variables.SPEEDSCOPE, json.dumps(variables.to_speedscope(profiled)))
    actions.annotate(summary)
    if summary.refusals:
        for text in summary.refusals:
            terminal.say(f"lowtide: error: {text}", sys.stderr)
        return
    where = f"Reports are in {out.path}" if out else "The earlier results were kept."
    where = where if names_folder else ""
    if out and is_brief:
        where = f"The summary is in {out.path}, and `lowtide report` makes the other reports."
    # A terminal shows the end of its output, so there the verdict comes last.
    terminal.show(
        [*causes, *measurements, *problems, *lines, Text(f"\n{verdict.text} {where}", verdict.tone)]
    )
