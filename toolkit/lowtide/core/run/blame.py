"""Which earlier case broke this one? Decided from reruns in fresh workers, with no I/O here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lowtide.core.results.events import Blame
from lowtide.core.run.queues import QueuedCase

MAX_RERUNS = 60
# A case that fails half the time at random gets through one try with a chance of one in two. So an
# answer is confirmed by reruns that each try it several times, and that must all agree.
_CONFIRMATIONS = 3
_TRIES = 7

Rerun = Callable[[Sequence[QueuedCase]], Sequence[bool] | None]
"""Runs the cases in order in a fresh worker, and says which failed. None if it did not finish."""


class _FlakyError(Exception):
    pass


class _BoundError(Exception):
    pass


@dataclass
class Search:
    """Blames cases only if the victim failed after them every time, and never failed alone."""

    rerun: Rerun
    seconds_left: float
    """The time left for all of a run's searches. A rerun costs what its cases took in the run."""
    suspects: list[list[QueuedCase]] = field(default_factory=list)
    """Tried before any search: cases that changed a shared system, and earlier answers."""
    _reruns: int = 0

    def find_culprits(self, victim: QueuedCase, before: Sequence[QueuedCase]) -> Blame:
        """Find the cases that break a failure which has passed alone once."""
        self._reruns, self._victim = 1, victim
        try:
            culprits = self._guess(before) or self._reduce(list(before))
            self._confirm(culprits)
        except _FlakyError:
            return Blame(victim.id, self._reruns, flaky=True)
        except _BoundError as bound:
            return Blame(victim.id, self._reruns, bound=str(bound))
        if culprits not in self.suspects:
            self.suspects.insert(0, culprits)
        return Blame(victim.id, self._reruns, polluted_by=[task.id for task in culprits])

    def _fails_after(self, cases: Sequence[QueuedCase]) -> bool:
        return self._run([*cases, self._victim])[-1]

    def _run(self, sequence: Sequence[QueuedCase]) -> Sequence[bool]:
        seconds = sum(task.seconds for task in sequence)
        if self._reruns >= MAX_RERUNS:
            raise _BoundError(f"{MAX_RERUNS} reruns")
        if seconds > self.seconds_left:
            raise _BoundError("the time for reruns")
        self._reruns += 1
        self.seconds_left -= seconds
        if (failed := self.rerun(sequence)) is None:
            raise _BoundError("a rerun that did not finish")
        return failed

    def _guess(self, before: Sequence[QueuedCase]) -> list[QueuedCase]:
        earlier = set(before)
        likely = [cases for cases in self.suspects if earlier.issuperset(cases)][:2]
        return next((cases for cases in likely if self._fails_after(cases)), [])

    def _reduce(self, candidates: list[QueuedCase]) -> list[QueuedCase]:
        """Find the last case that is needed by halving, keep it, and go on before it."""
        if not self._fails_after(candidates):
            raise _FlakyError
        needed: list[QueuedCase] = []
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

    def _confirm(self, culprits: list[QueuedCase]) -> None:
        for cases in ([], culprits):
            turn = [*cases, self._victim]
            # Only the first try is known: a case may clean up after its polluter, or spoil itself.
            seen = {
                (*self._run(turn * _TRIES)[len(cases) :: len(turn)],) for _ in range(_CONFIRMATIONS)
            }
            if len(seen) > 1 or seen.pop()[0] != bool(cases):
                raise _FlakyError
