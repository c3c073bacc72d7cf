"""Rerun each failure alone, and find out why those that then pass did not before."""

from collections.abc import Sequence

from lowtide.core.results import events
from lowtide.core.results.journal import Journal
from lowtide.core.results.model import FINE, RED
from lowtide.core.run.blame import Search
from lowtide.core.run.queues import QueuedCase
from lowtide.core.run.supervisor import Supervisor

# These keep a broken suite from taking hours: how many failures are rerun alone, and how many of
# those that then pass are traced to their cause. Without forks, each rerun loads the country.
_RECHECKS = {True: (200, 10), False: (20, 1)}
_MOST_RERUN_TOGETHER = 200
_LEAST_RERUN_SECONDS = 300.0

Failure = tuple[list[QueuedCase], int]
"""The cases that a worker ran, and the position of the one that failed."""


def recheck_failures(supervisor: Supervisor, journal: Journal) -> None:
    failures = [(supervisor.sequences[worker], at) for worker, at in supervisor.failures if at]
    if not failures or not supervisor.is_going_well:
        return
    if supervisor.session_wide:
        text = f"no failure was rerun alone, so that {supervisor.session_wide[0]} keeps its report."
        journal.write(events.Note(text, is_detail=True))
        return
    journal.write(events.Phase("rerunning failures"))
    most_rerun, most_traced = _RECHECKS[supervisor.can_fork]
    if not supervisor.can_fork and len(failures) > 1:
        failures = _without_the_ordinary(failures, supervisor, journal)
    if len(failures) > most_rerun:
        journal.write(events.Note(f"only the first {most_rerun} failures were rerun alone."))
    outcomes = supervisor.rerun([[sequence[at]] for sequence, at in failures[:most_rerun]])
    victims = []
    for (sequence, at), alone in zip(failures, outcomes, strict=False):
        for outcome in alone:
            journal.write(events.Recheck(sequence[at].id, outcome, counts=True))
            victims += [(sequence, at)] if outcome == "passed" else []

    def fails(tasks: Sequence[QueuedCase]) -> list[bool] | None:
        (outcomes,) = supervisor.rerun([tasks])
        failed = [outcome in RED for outcome in outcomes if outcome in (*RED, *FINE)]
        return failed if len(failed) == len(tasks) else None

    seconds = sum(task.seconds for sequence in supervisor.sequences.values() for task in sequence)
    suspects = [[task] for task in supervisor.polluters]
    search = Search(fails, max(seconds / 2, _LEAST_RERUN_SECONDS), suspects)
    for rank, (sequence, at) in enumerate(victims):
        if rank < most_traced:
            journal.write(search.find_culprits(sequence[at], sequence[:at]))
        else:
            journal.write(
                events.Blame(sequence[at].id, 1, bound=f"{most_traced} searches in one run")
            )


def _without_the_ordinary(
    failures: list[Failure], supervisor: Supervisor, journal: Journal
) -> list[Failure]:
    """Rerun the failures together, for the price of one load, and drop those that fail again.

    They run backwards, so none follows a case that it followed the first time.
    """
    cases = [sequence[at] for sequence, at in reversed(failures[:_MOST_RERUN_TOGETHER])]
    # No YAML case may follow a Python test.
    cases.sort(key=lambda case: case.is_python)
    (outcomes,) = supervisor.rerun([cases])
    ordinary = set()
    for case, outcome in zip(cases, outcomes, strict=False):
        if outcome in RED:
            ordinary.add(case.id)
            journal.write(events.Recheck(case.id, outcome, counts=True))
    return [(sequence, at) for sequence, at in failures if sequence[at].id not in ordinary]
