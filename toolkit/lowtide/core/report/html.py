"""report.html: one file, with its data, style and script inside."""

from collections.abc import Sequence
from typing import Any

from lowtide.core.config.quantities import MIB
from lowtide.core.config.text import one_line, printable, shared_start
from lowtide.core.report.document import Block, Text
from lowtide.core.report.summary import Summary
from lowtide.core.results import events
from lowtide.core.results.model import OUTCOMES, Run

_MAX_POINTS = 2000


def to_html(
    summary: Summary,
    verdict: Text,
    totals: Sequence[Block],
    failures: Sequence[Block],
    answer: Sequence[Block],
    rest: Sequence[Block],
) -> str:
    import jinja2  # Late: while a run is being measured, it would only add to its peak.

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("lowtide.core.report", "page"),
        autoescape=True,
        trim_blocks=True,
    )
    templates.filters["printable"] = printable
    templates.filters["kind"] = lambda block: type(block).__name__
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    paths: dict[str, int] = {}
    curves = [_curve(run, paths) for whole in summary.runs for run in whole.shards or [whole]]
    prefix = "".join(f"{name}/" for name in shared_start(path.split("/")[:-1] for path in paths))
    templates.filters["cell"] = lambda text: printable(text.removeprefix(prefix) or text)
    data: dict[str, Any] = {
        "runs": curves,
        "paths": [printable(path.removeprefix(prefix)) for path in paths],
        "prefix": printable(prefix),
        "outcomes": OUTCOMES,
    }
    page = templates.get_template("page.html")
    return page.render(
        verdict=verdict,
        totals=totals,
        failures=failures,
        answer=answer,
        summary=rest,
        data=data,
        scripts=summary.answer.scripts,
    )


def _curve(run: Run, paths: dict[str, int]) -> dict[str, Any]:
    marks = [[build.at, "build"] for build in run.all(events.Build) if build.what == "reform"]
    kinds = {"retired": "restart", "killed": "kill"}
    marks += [[c.at, kinds[c.change]] for c in run.all(events.WorkerChange) if c.change in kinds]
    if run.setup.is_a_measurement:
        marks += [[breach.at, "kill"] for breach in run.all(events.Breach)]
    return {
        "batch": one_line(run.batch),
        "label": one_line(run.variant),
        "budget": run.setup.memory and run.setup.memory / MIB,
        "samples": [[at, round(size / MIB, 1)] for at, size in _thinned(run.samples)],
        "marks": marks,
        # Rows rather than objects, to keep 50,000 cases small. script.js names the columns.
        "cases": [
            [
                paths.setdefault(case.path, len(paths)),
                case.line,
                one_line(case.name),
                OUTCOMES.index(case.outcome),
                case.started_at,
                case.seconds,
                round(case.added_bytes / MIB, 1),
                round(case.peak_bytes / MIB),
            ]
            for case in run.cases.values()
        ],
    }


def _thinned(samples: Sequence[tuple[float, int]]) -> list[tuple[float, int]]:
    """Keep the highest of each stretch, so that no peak is smoothed away."""
    step = len(samples) // _MAX_POINTS + 1
    stretches = (samples[start : start + step] for start in range(0, len(samples), step))
    return [max(stretch, key=lambda sample: sample[1]) for stretch in stretches]
