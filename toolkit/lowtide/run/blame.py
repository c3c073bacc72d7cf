"""Which earlier case broke this one? Decided from replays in fresh workers, with no I/O here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lowtide.results.events import Blame
from lowtide.run.lanes import Task

MAX_REPLAYS = 60
# A case that fails half the time at random gets through each replay with a chance of one in two.
# So the replays that a search leaves unused, up to this many in all, go to confirming its answer.
_REPLAYS_WITH_CONFIRMATION = 20
_FEWEST_CONFIRMATIONS = 4

Replay = Callable[[Sequence[Task]], bool | None]
"""Runs the cases in order in a fresh worker. Did the last one fail? None if it never ended."""


class _FlakyError(Exception):
    pass


class _BoundError(Exception):
    pass


@dataclass
class Search:
    """Blames cases only if the victim failed after them every time, and never failed alone."""

    replay: Replay
    seconds_left: float
    """For all of a run's searches, by the time that the cases took in the run itself."""
    suspects: list[list[Task]] = field(default_factory=list)
    """Tried before any search: cases that changed a shared system, and earlier answers."""
    _replays: int = 0

    def explain(self, victim: Task, before: Sequence[Task]) -> Blame:
        """For a failure that has passed alone once."""
        self._replays, self._victim = 1, victim
        try:
            culprits = self._guess(before) or self._reduce(list(before))
            self._confirm(culprits)
        except _FlakyError:
            return Blame(victim.id, self._replays, flaky=True)
        except _BoundError as bound:
            return Blame(victim.id, self._replays, bound=str(bound))
        if culprits not in self.suspects:
            self.suspects.insert(0, culprits)
        return Blame(victim.id, self._replays, polluted_by=[task.id for task in culprits])

    def _fails_after(self, cases: Sequence[Task]) -> bool:
        sequence = [*cases, self._victim]
        seconds = sum(task.seconds for task in sequence)
        if self._replays >= MAX_REPLAYS:
            raise _BoundError(f"{MAX_REPLAYS} replays")
        if seconds > self.seconds_left:
            raise _BoundError("the time for replays")
        self._replays += 1
        self.seconds_left -= seconds
        if (failed := self.replay(sequence)) is None:
            raise _BoundError("a replay that did not finish")
        return failed

    def _guess(self, before: Sequence[Task]) -> list[Task]:
        earlier = set(before)
        likely = [cases for cases in self.suspects if earlier.issuperset(cases)][:2]
        return next((cases for cases in likely if self._fails_after(cases)), [])

    def _reduce(self, candidates: list[Task]) -> list[Task]:
        """Find the last case that is needed by halving, keep it, and go on before it."""
        if not self._fails_after(candidates):
            raise _FlakyError
        needed: list[Task] = []
        while candidates:
            passes, fails = 0, len(candidates)
            while fails - passes > 1:
                middle = (passes + fails) // 2
                if self._fails_after([*candidates[:middle], *needed]):
                    fails = middle
                else:
                    passes = middle
            needed.insert(0, candidates[fails - 1])
            candidates = candidates[: fails - 1]
            if self._fails_after(needed):
                return needed
        raise _FlakyError

    def _confirm(self, culprits: list[Task]) -> None:
        spare = _REPLAYS_WITH_CONFIRMATION - self._replays
        for turn in range(max(spare, _FEWEST_CONFIRMATIONS)):
            cases = culprits if turn % 2 else []
            if self._fails_after(cases) != bool(cases):
                raise _FlakyError
