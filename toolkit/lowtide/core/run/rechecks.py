"""Run cases again, to find what changed a shared value and why a failure passes when alone."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from lowtide.core.protocol.messages import ChangedShared, ChangeTraced, SharedCompared
from lowtide.core.results import events
from lowtide.core.results.journal import Listener
from lowtide.core.results.model import FINE, RED
from lowtide.core.run.blame import Search
from lowtide.core.run.queues import QueuedCase
from lowtide.core.run.side import CannotRunError, Side
from lowtide.core.run.trials import Trial, Tried


class _Bounds(NamedTuple):
    """These keep a broken suite from taking hours."""

    rerun_alone: int
    traced_to_their_cause: int


_WITH_FORKS = _Bounds(rerun_alone=200, traced_to_their_cause=10)
_WITH_A_LOAD_FOR_EACH_RERUN = _Bounds(rerun_alone=20, traced_to_their_cause=1)
_MOST_RERUN_TOGETHER = 200
_LEAST_RERUN_SECONDS = 300.0

Failure = tuple[list[QueuedCase], int]
"""The cases that a worker ran, and the position of the one that failed."""


def look_into_failures(side: Side, write: Listener) -> None:
    supervisor, setup = side.supervisor, side.spec.setup
    if not (ready := supervisor.ready):
        return

    def changes_of_each(cases: Sequence[QueuedCase]) -> list[list[str]]:
        return [
            [name for x in each.all(ChangedShared) if not x.only_aliases for name in x.names]
            + comparison.changed
            for each in _rerun(side, cases, compares_shared=True)
            for comparison in each.all(SharedCompared)
        ]

    def lines_behind(cases: Sequence[QueuedCase], names: Sequence[str]) -> list[ChangeTraced]:
        return [x for each in _rerun(side, cases, traces=names) for x in each.all(ChangeTraced)]

    for change in supervisor.shared_changes.find_cases(changes_of_each):
        write(change)
    if setup.fail_on_changed_shared is not False and not ready.session_wide:
        for cause in supervisor.shared_changes.find_lines(lines_behind):
            write(cause)
    failures = [(supervisor.sequences[worker], at) for worker, at in supervisor.failures if at]
    if setup.pdb or not (failures and supervisor.is_going_well):
        return
    if ready.session_wide:
        text = f"no failure was rerun alone, so that {ready.session_wide[0]} keeps its report."
        write(events.Note(text, is_detail=True))
        return
    write(events.Phase("rerunning failures"))
    if not ready.can_fork and len(failures) > 1:
        failures = _without_the_ordinary(failures, side, write)
    with contextlib.suppress(CannotRunError):
        _recheck(
            failures, side, write, _WITH_FORKS if ready.can_fork else _WITH_A_LOAD_FOR_EACH_RERUN
        )


def _rerun(side: Side, cases: Sequence[QueuedCase], **options: Any) -> list[Tried]:
    try:
        return side.run([Trial(cases, options=options, in_order=True)])[0]
    except CannotRunError:
        return []


def _recheck(failures: list[Failure], side: Side, write: Listener, bounds: _Bounds) -> None:
    supervisor = side.supervisor
    most_rerun, most_traced = bounds.rerun_alone, bounds.traced_to_their_cause
    if len(failures) > most_rerun:
        write(events.Note(f"only the first {most_rerun} failures were rerun alone."))
    outcomes = side.run([Trial([cases[at]], in_order=True) for cases, at in failures[:most_rerun]])
    victims = []
    for (sequence, at), alone in zip(failures, outcomes, strict=False):
        for outcome in (each.end.outcome for each in alone):
            write(events.Recheck(sequence[at].id, outcome, counts=True))
            victims += [(sequence, at)] if outcome == "passed" else []

    def fails(tasks: Sequence[QueuedCase]) -> list[bool] | None:
        outcomes = [each.end.outcome for each in _rerun(side, tasks)]
        failed = [outcome in RED for outcome in outcomes if outcome in (*RED, *FINE)]
        return failed if len(failed) == len(tasks) else None

    seconds = sum(task.seconds for sequence in supervisor.sequences.values() for task in sequence)
    suspects = [[task] for task in supervisor.polluters]
    search = Search(fails, max(seconds / 2, _LEAST_RERUN_SECONDS), suspects)
    for rank, (sequence, at) in enumerate(victims):
        if rank < most_traced:
            write(search.find_culprits(sequence[at], sequence[:at]))
        else:
            write(events.Blame(sequence[at].id, 1, bound=f"{most_traced} searches in one run"))


def _without_the_ordinary(failures: list[Failure], side: Side, write: Listener) -> list[Failure]:
    """Rerun the failures together, for the price of one load, and drop those that fail again.

    They run backwards, so none follows a case that it followed the first time.
    """
    cases = [sequence[at] for sequence, at in reversed(failures[:_MOST_RERUN_TOGETHER])]
    # No YAML case may follow a Python test.
    cases.sort(key=lambda case: case.is_python)
    ordinary = {x.case.id: x.end.outcome for x in _rerun(side, cases) if x.end.outcome in RED}
    for case, outcome in ordinary.items():
        write(events.Recheck(case, outcome, counts=True))
    return [(sequence, at) for sequence, at in failures if sequence[at].id not in ordinary]
