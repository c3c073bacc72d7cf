"""Compare runs with a baseline and with the limits that a project has set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lowtide.errors import Exit, InputError
from lowtide.quantities import MIB, show_change, show_seconds, show_size
from lowtide.report.document import Block, Heading, Table, Text
from lowtide.report.model import Case, Problem, Run
from lowtide.report.past import PastRun
from lowtide.report.sweeps import headroom

_MOVERS = 5
_NOTICEABLE = {"added_bytes": MIB, "seconds": 0.05}


@dataclass(frozen=True)
class Gate:
    baseline: Sequence[PastRun] = field(default_factory=list)
    max_peak_growth: float | None = None
    max_cpu_growth: float | None = None
    min_headroom: int | None = None

    def require_metric(self, metric: str) -> None:
        for run in self.baseline:
            if run.metric != metric:
                raise InputError(
                    f"the baseline measured {run.metric} and these results measure "
                    f"{metric}: peaks in different metrics cannot be compared"
                )

    def problems(self, runs: Sequence[Run]) -> list[Problem]:
        texts = []
        for run in runs:
            if self.min_headroom is not None and headroom(run) < self.min_headroom:
                texts.append(
                    f"{run.title} leaves {show_size(headroom(run))} free on {run.setup.runner}, "
                    f"and must leave {show_size(self.min_headroom)}"
                )
        for old, new in self._pairs(runs):
            for name, before, after, limit in (
                ("peak", old.peak_bytes, new.peak_bytes, self.max_peak_growth),
                ("CPU", old.cpu_seconds, new.cpu_seconds, self.max_cpu_growth),
            ):
                if limit is not None and before and after > before * (1 + limit):
                    change = show_change(before, after)
                    texts.append(f"{new.title}: {name} grew {change}, past {limit * 100:g}%")
        return [Problem(Exit.FAILED, f"Gate missed: {text}") for text in texts]

    def blocks(self, runs: Sequence[Run]) -> Iterator[Block]:
        if not self.baseline:
            return
        pairs = self._pairs(runs)
        yield Heading("Change from the baseline")
        if pairs:
            columns = ["Run", "Peak before>", "Peak>", "Change>", "CPU before>", "CPU>", "Change>"]
            yield Table(columns, [_change_row(old, new) for old, new in pairs])
        compared = {id(new) for _, new in pairs}
        for run in runs:
            if id(run) not in compared:
                yield Text(f"{run.title} was not compared: that takes a complete run on each side.")
        for old, new in pairs:
            yield from moved_cases(old, new)

    def _pairs(self, runs: Sequence[Run]) -> list[tuple[PastRun, Run]]:
        known = {(run.title, run.mode): run for run in self.baseline if run.is_complete}
        return [
            (known[run.title, run.setup.mode], run)
            for run in runs
            if run.is_complete and (run.title, run.setup.mode) in known
        ]


def _change_row(old: PastRun, new: Run) -> list[str]:
    return [
        new.title,
        *map(show_size, (old.peak_bytes, new.peak_bytes)),
        show_change(old.peak_bytes, new.peak_bytes),
        *map(show_seconds, (old.cpu_seconds, new.cpu_seconds)),
        show_change(old.cpu_seconds, new.cpu_seconds),
    ]


def moved_cases(old: PastRun | Run, new: Run) -> Iterator[Block]:
    """The cases whose memory or time changed most between two runs."""
    both = [
        (old.cases[case.id], case)
        for case in new.cases.values()
        if case.seconds and case.id in old.cases and old.cases[case.id].seconds
    ]
    moved: dict[str, tuple[Case, Case]] = {}
    for measure, least in _NOTICEABLE.items():
        sizes = {b.id: abs(getattr(b, measure) - getattr(a, measure)) for a, b in both}
        ranked = sorted(both, key=lambda pair: -sizes[pair[1].id])[:_MOVERS]
        moved |= {pair[1].id: pair for pair in ranked if sizes[pair[1].id] >= least}
    if moved:
        yield Text(f"Cases that moved most in {new.title}:")
        yield Table(
            ["Case", "Added before>", "Added>", "Time before>", "Time>"],
            [
                [
                    pair[1].place,
                    *(show_size(case.added_bytes) for case in pair),
                    *(show_seconds(case.seconds) for case in pair),
                ]
                for pair in moved.values()
            ],
        )
