"""A side is one loaded country: the working tree's, or that of a revision that is checked out."""

import itertools
import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as replace_fields

from lowtide.core.config.secrets import Secrets
from lowtide.core.config.setup import RECORDING_PROBE
from lowtide.core.process.logs import Log
from lowtide.core.process.process_tree import Interrupts
from lowtide.core.protocol.messages import Ready
from lowtide.core.results import events
from lowtide.core.results.journal import Listener
from lowtide.core.run.collection_check import CollectionCheck
from lowtide.core.run.loan import Loan
from lowtide.core.run.pool import Pool
from lowtide.core.run.spec import RunSelector, RunSpec, environment_for, job_for
from lowtide.core.run.supervisor import Supervisor
from lowtide.core.run.trials import Trial, TrialProgress, Tried


class CannotRunError(Exception):
    """A side has given up, as when its country does not load. The message says why."""


class Side:
    """Loads its country on first use, and then serves a run and any number of trials from forks.

    Without forks, a worker that has served trials waits for more. Of two sides that share a budget,
    the idle one is unloaded when the other needs its memory.
    """

    def __init__(
        self,
        spec: RunSpec,
        scratch: Path,
        interrupts: Interrupts,
        listener: Listener,
        secrets: Secrets,
        loan: Loan,
    ) -> None:
        self.spec, self.scratch, self.loan = spec, scratch, loan
        self._interrupts, self._listener, self._secrets = interrupts, listener, secrets
        self._gave_up_for = ""
        self.selector: RunSelector | None = None
        first = spec.resumed.workers_used if spec.resumed else 0
        job = job_for(spec, str(scratch))
        self.pool = Pool(job, environment_for(spec), self._scratch_log, first, loan)
        check = CollectionCheck(
            spec,
            lambda event: self.supervisor.write(event),
            lambda ready: self.selector.select(ready) if self.selector else None,
        )
        self.supervisor = Supervisor(self.pool, check, interrupts)
        self.leave_the_journal()

    def leave_the_journal(self) -> None:
        """Keep all that follows out of the results."""
        self.pool.new_log, self.supervisor.write = self._scratch_log, self._hear

    def share_the_budget_with(self, other: "Side") -> None:
        self.supervisor.make_room = other._give_way
        other.supervisor.make_room = self._give_way

    def start_loading(self) -> None:
        """Let the country load while the other side is at work."""
        self.pool.start(0)

    def load(self) -> Ready:
        self.run([])
        assert self.supervisor.ready
        return self.supervisor.ready

    def run(
        self, trials: Sequence[Trial], title: str = "", deadline: float = math.inf
    ) -> list[list[Tried]]:
        """Return the cases of each trial that ended. No case starts after the `deadline`."""
        found: list[list[Tried]] = [[] for _ in trials]
        count = itertools.count(1)
        total = sum(len(trial.cases) for trial in trials)

        def tried(number: int, case: Tried) -> None:
            found[number].append(case)
            if title:
                self._listener(TrialProgress(title, next(count), total))

        if not self.supervisor.ready:
            self.supervisor.run_trials([], tried, deadline)
        # Recording doubles the time of a load, and only the first load needs it.
        probes = [name for name in self.spec.setup.probes if name != RECORDING_PROBE]
        self.pool.job = replace_fields(self.pool.job, setup=replace(self.spec.setup, probes=probes))
        if time.monotonic() < deadline:
            self.supervisor.run_trials(trials, tried, deadline)
        if self._interrupts.received or self._gave_up_for:
            raise CannotRunError(self._gave_up_for)
        return found

    @property
    def can_fork(self) -> bool:
        return bool(self.supervisor.ready and self.supervisor.ready.can_fork)

    def close(self) -> None:
        with closing(self.pool):
            self.supervisor.close()

    def _give_way(self, room: int) -> bool:
        """Unload the country if it holds more than the other side has left, and say if it did."""
        if not self.pool.alive:
            return False
        watchdog = self.supervisor.watchdog
        watchdog.check(self.pool.trees, None)
        if is_too_large := watchdog.total - watchdog.own_size() > room:
            self.pool.empty()
        return is_too_large

    def _hear(self, event: events.Event) -> None:
        if isinstance(event, events.Problem) and event.ends_run:
            self._gave_up_for = event.reason or event.text

    def _scratch_log(self, number: int) -> Log:
        return Log(self.scratch / f"{number}.log", self._secrets)
