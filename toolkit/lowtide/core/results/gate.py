"""Hold runs against a baseline, and against the limits that a project has set."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.quantities import MIB, show_change, show_size
from lowtide.core.results.events import Gate, PreviousCase, PreviousRun, Problem
from lowtide.core.results.model import Case, Run

_MOVERS = 5
# Identical runs of a small suite differ by nearly this much, which is more than any usual limit.
LEAST_PEAK_GROWTH, LEAST_CPU_GROWTH = 32 * MIB, 2.0
T = TypeVar("T")
_NOTICEABLE = {"added_bytes": MIB, "seconds": 0.05}


class Comparable(NamedTuple):
    """What must be known of a run to tell whether a baseline suits it."""

    batch: str
    metric: str
    part: str | None
    """What chose its cases, if it is a part that another run can repeat."""


def require_comparable(gate: Gate, runs: Sequence[Comparable], *, strictly: bool) -> None:
    """Refuse a baseline that does not suit the runs.

    `strictly` also refuses one with no such run.
    """
    metric, parts = next((run.metric for run in runs), None), [run.part for run in runs]
    whole = {run.batch for run in gate.baseline or () if run.complete}
    if strictly and runs and whole.isdisjoint(run.batch for run in runs):
        raise InputError(f"the baseline holds no whole run of {runs[0].batch}")
    if runs:
        for run in gate.baseline or ():
            if run.metric != metric:
                raise InputError(
                    f"the baseline measured {run.metric} and these results measure "
                    f"{metric}: peaks in different metrics cannot be compared"
                )
            if any(case.outcome == "unaffected" for case in run.cases):
                raise InputError(
                    f"the baseline {run.title} ran only affected cases: use a whole run"
                )
            if run.part and run.part not in parts:
                raise InputError(
                    f"the baseline {run.title} is only part of its suite ({run.part}): "
                    "use the results of a whole run"
                )


def problems(gate: Gate, runs: Sequence[Run]) -> list[Problem]:
    return [Problem(Exit.FAILED, f"Gate missed: {text}") for text in _misses(gate, runs)]


def _misses(gate: Gate, runs: Sequence[Run]) -> Iterator[str]:
    for run in runs:
        if gate.min_headroom is not None and run.headroom < gate.min_headroom:
            yield (
                f"{run.title} leaves {show_size(run.headroom)} free on {run.runner.name}, "
                f"and must leave {show_size(gate.min_headroom)}"
            )
    compared = pairs(gate, runs)
    for old, new in compared:
        for name, before, after, limit, least in (
            ("peak", old.peak_bytes, new.peak_bytes, gate.max_peak_growth, LEAST_PEAK_GROWTH),
            (
                "CPU",
                _with_no_cache(old),
                _with_no_cache(new),
                gate.max_cpu_growth,
                LEAST_CPU_GROWTH,
            ),
        ):
            if limit is not None and before and after - before > max(before * limit, least):
                change = show_change(before, after)
                yield f"{new.title}: {name} grew {change}, past {limit * 100:g}%"
    has_limit = (gate.max_peak_growth, gate.max_cpu_growth) != (None, None)
    whole = [run for run in runs if run.is_complete and run.is_repeatable]
    if gate.baseline is not None and has_limit and whole and not compared:
        yield f"nothing was compared: {whole[0].title} {why_not_compared(gate, whole[0])}"


def _with_no_cache(run: PreviousRun | Run) -> float:
    """Return a run's CPU time. One that was made under no limit may have used the load cache."""
    return run.cpu_seconds and run.cpu_seconds + run.cpu_seconds_saved


def pairs(gate: Gate, runs: Sequence[Run]) -> list[tuple[PreviousRun, Run]]:
    found = []
    for run in (run for run in runs if run.is_complete and run.is_repeatable):
        known = (x for x in gate.baseline or () if (x.title, x.part) == (run.title, run.part))
        found += [(old, run) for old in known if old.complete and _costs_alike(old, run)][-1:]
    return found


def _costs_alike(old: PreviousRun, new: Run) -> bool:
    """Check whether two runs did the same work. Any command that records does that of a record."""
    if old.recorded and new.setup.records:
        return True
    return old.mode == new.setup.mode and old.recorded in (None, new.setup.records)


def why_not_compared(gate: Gate, run: Run) -> str:
    baseline = gate.baseline or []
    if not run.is_complete:
        return "did not finish"
    if run.outcomes["unaffected"]:
        return "ran only the affected cases"
    if not (namesakes := [old for old in baseline if old.title == run.title]):
        titles = ", ".join(old.title for old in baseline) or "no run"
        return f"has no run of that name in the baseline, which holds {titles}"
    if all(old.recorded not in (None, run.setup.records) for old in namesakes):
        return "differs from the baseline in --record, which costs time and memory"
    if not any(_costs_alike(old, run) for old in namesakes):
        return f"was made by another command in the baseline ({namesakes[0].mode})"
    return (
        f"is only part of its suite ({run.part})" if run.part else "did not finish in the baseline"
    )


def moved(
    before: Iterable[PreviousCase | Case], new: Run
) -> list[tuple[PreviousCase | Case, Case]]:
    """Return the cases whose memory or time changed most between two runs."""
    old = {case.id: case for case in before if case.seconds}
    both = [(old[case.id], case) for case in new.cases.values() if case.seconds and case.id in old]
    return list(largest_moves(both, _NOTICEABLE, _MOVERS))


def largest_moves(pairs: Sequence[T], noticeable: Mapping[str, float], most: int) -> list[T]:
    """Return the pairs of a before and an after that differ most in any of these attributes."""
    found: dict[int, T] = {}
    sides: Any = pairs
    for name, least in noticeable.items():
        sizes = [abs(getattr(after, name) - getattr(before, name)) for before, after in sides]
        largest = heapq.nlargest(most, range(len(pairs)), key=sizes.__getitem__)
        found |= {position: pairs[position] for position in largest if sizes[position] >= least}
    return list(found.values())


def for_the_journal(gate: Gate, runs: Sequence[Run]) -> Gate:
    """Keep only those of the baseline's cases that a report will show."""
    if gate.baseline is None:
        return gate
    shown = {case.id for old, new in pairs(gate, runs) for case, _ in moved(old.cases, new)}
    kept = [replace(old, cases=[c for c in old.cases if c.id in shown]) for old in gate.baseline]
    return replace(gate, baseline=kept)


def overlaid(*gates: Gate) -> Gate:
    """Take each limit from the first gate that has it."""
    parts = {
        name: next((value for gate in gates if (value := getattr(gate, name)) is not None), None)
        for name in (
            "baseline",
            "max_peak_growth",
            "max_cpu_growth",
            "min_headroom",
            "why_no_baseline",
        )
    }
    return Gate(**parts)
