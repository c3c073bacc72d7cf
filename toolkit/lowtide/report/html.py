"""report.html: one file, with its data, style and script inside."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from lowtide.config.quantities import MIB
from lowtide.config.text import one_line, printable
from lowtide.report.document import Block, Text
from lowtide.results import events
from lowtide.results.model import OUTCOMES, Run
from lowtide.results.profile import Flame, flame_of, variables_of
from lowtide.results.summary import Summary

_MAX_POINTS = 2000
# A thinner bar would be invisible even after zooming in a hundredfold.
_THINNEST_FLAME = 1 / 50_000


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
        loader=jinja2.PackageLoader("lowtide.report", "page"), autoescape=True, trim_blocks=True
    )
    templates.filters["printable"] = printable
    templates.filters["kind"] = lambda block: type(block).__name__
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    paths: dict[str, int] = {}
    curves = [
        _curve(run, paths)
        for whole in summary.runs
        for run in whole.shards or [whole]
        if not run.only_read_files
    ]
    prefix = _common_folder(paths)
    templates.filters["cell"] = lambda text: printable(text.removeprefix(prefix) or text)
    data: dict[str, Any] = {
        "runs": curves,
        "paths": [printable(path.removeprefix(prefix)) for path in paths],
        "prefix": printable(prefix),
        "outcomes": OUTCOMES,
    }
    data["profiles"] = [_profile(run) for run in summary.runs if run.all(events.Profile)]
    page = templates.get_template("page.html")
    return page.render(
        verdict=verdict, totals=totals, failures=failures, answer=answer, summary=rest, data=data
    )


def _curve(run: Run, paths: dict[str, int]) -> dict[str, Any]:
    marks = [[build.at, "build"] for build in run.all(events.Build) if build.what == "reform"]
    kinds = {"retired": "restart", "killed": "kill"}
    marks += [[c.at, kinds[c.change]] for c in run.all(events.WorkerChange) if c.change in kinds]
    if not run.setup.run.elastic:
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


def _profile(run: Run) -> dict[str, Any]:
    root = flame_of(run)

    def bar(flame: Flame) -> list[Any]:
        wide = [
            each for each in flame.children.values() if each.total > root.total * _THINNEST_FLAME
        ]
        return [
            one_line(flame.name),
            flame.total,
            [*map(bar, sorted(wide, key=lambda f: -f.total))],
        ]

    variables = [
        [
            *(one_line(cost.name), cost.calls, round(cost.self_seconds, 3)),
            *(round(cost.total_seconds, 3), round(cost.added_bytes / MIB, 1)),
            printable(f"{cost.path}:{cost.line}"),
            one_line(f"Slowest case: {run.label_of(cost.slowest_case)}"),
        ]
        for cost in variables_of(run)
    ]
    return {"title": one_line(run.title), "variables": variables, "flames": bar(root)}


def _thinned(samples: Sequence[tuple[float, int]]) -> list[tuple[float, int]]:
    """Keep the highest of each stretch, so that no peak is smoothed away."""
    step = len(samples) // _MAX_POINTS + 1
    stretches = (samples[start : start + step] for start in range(0, len(samples), step))
    return [max(stretch, key=lambda sample: sample[1]) for stretch in stretches]


def _common_folder(paths: Iterable[str]) -> str:
    """Return the folder that all the paths start with, including its last slash."""
    columns = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, columns)
    return "".join(f"{names[0]}/" for names in shared)
