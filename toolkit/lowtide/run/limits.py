"""Hold a run to its memory and time limits, by retiring or stopping workers."""

import time
from collections import deque

from lowtide.errors import Exit
from lowtide.job import DEFAULT_CASE_TIMEOUT, Setup
from lowtide.journal import Journal
from lowtide.meters.machine import usable_cores
from lowtide.quantities import MIB, show_seconds, show_size
from lowtide.run.budget import Budget
from lowtide.run.crew import Crew
from lowtide.run.schedule import Lane
from lowtide.run.staff import Staff, Worker
from lowtide.run.watchdog import Breach, Watchdog

_MAX_STILLBORN = 3
_NOTABLE_JUMP = 4 * MIB


class Limits:
    def __init__(self, setup: Setup, staff: Staff, crew: Crew, journal: Journal) -> None:
        self._setup = setup
        self._staff = staff
        self._crew = crew
        self._journal = journal
        # Only `run` works around its budget. The other commands measure, and so just stop.
        self._is_elastic = setup.mode == "run"
        self.watchdog = Watchdog(journal, setup.reserve, count_self=self._is_elastic)
        self.budget = Budget(setup.memory or 0, setup.workers or usable_cores())
        self._stillborn = 0

    def open(self, *, forks: bool) -> None:
        """The country has loaded: see that it fits, and how many workers do."""
        breach = self.watchdog.check(self._crew.trees, self._setup.memory)
        if breach:
            self._record(breach, None)
            self._does_not_fit(breach)
        elif self._is_elastic:
            self.budget.open(self.watchdog.total, forks=forks)

    def must_retire(self, worker: Worker, jump: int) -> bool:
        self._stillborn = 0
        if not self._is_elastic or (worker.lane and worker.lane.own_worker):
            return False
        if jump > _NOTABLE_JUMP:
            # The last poll may be from before this case's allocation.
            self.watchdog.check(self._crew.trees, None)
        active = [other for other in self._staff.hands if other.state == "busy"]
        grown = [self._grown(other) for other in active]
        too_large = self.budget.should_retire(
            self.watchdog.total, grown, self._grown(worker), jump, len(worker.ran)
        )
        return too_large or len(active) > self.budget.workers

    def watch_memory(self) -> None:
        hands = self._staff.hands
        cap = self.budget.cap(len(hands)) if self._setup.memory else None
        breach = self.watchdog.check(self._crew.trees, cap)
        # A killed worker's memory takes a moment to go, and must not cost a second worker's life.
        if breach is None or any(worker.state == "killed" for worker in hands):
            return
        victim = max(hands, key=self._expendability, default=None)
        self._record(breach, victim)
        if victim is None or (victim.state == "loading" and len(hands) == 1):
            self._does_not_fit(breach)
        elif self._is_elastic:
            if len(hands) > 1:
                self.budget.tighten()
            was_stopping = victim.state == "stopping"
            self._staff.kill(victim, lambda: self._after_stop(victim, breach, was_stopping))
        else:
            if victim.task:
                self._out_of_memory(victim, breach, "during this case, the run")
            self._staff.abort(Exit.INCOMPLETE, f"stopped: the run {self._describe(breach)}")

    def watch_time(self) -> None:
        for worker in [] if self._setup.pdb else list(self._staff.workers.values()):
            limit = self._setup.case_timeout
            if worker.task is None:
                # A timeout that suits a case may be far too short to load a country.
                limit = max(limit, DEFAULT_CASE_TIMEOUT)
                if worker.state == "stopping" and worker.ran and self._setup.mode != "leaks":
                    limit = self._setup.case_timeout + 10
            if worker.state not in ("idle", "killed") and time.monotonic() - worker.since > limit:
                self._time_out(worker, limit)

    def count_stillborn(self, text: str, detail: str = "") -> None:
        """A process ended before its first case. Give up if that is all that ever happens."""
        self._stillborn += 1
        if self._staff.engine_order is None or self._stillborn >= _MAX_STILLBORN:
            self._staff.abort(Exit.INCOMPLETE, text, detail)

    def _expendability(self, worker: Worker) -> tuple[bool, bool, int]:
        size = self.watchdog.private(worker.process.pid)
        return worker.state == "loading", worker.state != "stopping", size

    def _grown(self, worker: Worker) -> int:
        size = self.watchdog.private(worker.process.pid)
        # Replacing a fresh process frees only what it has gained since it loaded the country.
        return max(size - worker.size_at_start, 0) if worker.process.tree else size

    def _record(self, breach: Breach, victim: Worker | None) -> None:
        self.watchdog.sample()
        case = victim.task.id if victim and victim.task else None
        self._journal.write("breach", limit=breach.limit, bytes=breach.bytes, case=case)

    def _does_not_fit(self, breach: Breach) -> None:
        text = f"the country alone does not fit: loading it {self._describe(breach)}"
        self._staff.abort(Exit.INCOMPLETE, text)

    def _after_stop(self, worker: Worker, breach: Breach, was_stopping: bool) -> None:
        reached = self._describe(breach)
        if worker.task and worker.purpose == "verdict":
            self._staff.schedule.add(Lane(deque([worker.task]), "retry", own_worker=True))
        elif worker.task:
            self._out_of_memory(worker, breach, "alone in a fresh worker, this case")
        elif was_stopping and not worker.has_finished:
            self._staff.problem(Exit.INCOMPLETE, f"a worker's last teardown {reached}")
        elif not worker.ran:
            self.count_stillborn(f"the country leaves no room for a worker: the run {reached}")

    def _out_of_memory(self, worker: Worker, breach: Breach, subject: str) -> None:
        text = f"{subject} {self._describe(breach)}"
        self._staff.end_case(worker, outcome="out_of_memory", message=text, peak_bytes=breach.bytes)

    def _describe(self, breach: Breach) -> str:
        reached = f"reached {show_size(breach.bytes)}"
        if breach.limit == "machine":
            return f"{reached}, and this machine was about to run out of memory"
        return f"{reached}, and the limit is {show_size(self.budget.size)}"

    def _time_out(self, worker: Worker, limit: float) -> None:
        output, stack = worker.process.read_log(), worker.process.read_stack()
        text = f"no end after {show_seconds(limit)}"
        if worker.task:
            message = f"{text}\n{stack}"
            self._staff.end_case(worker, outcome="timed_out", message=message, output=output)
            worker.ran.pop()
        elif worker.state == "stopping":
            self._staff.problem(Exit.INCOMPLETE, f"a worker hung as it finished: {text}", stack)
        else:
            self._staff.abort(Exit.INCOMPLETE, f"loading and collecting hung: {text}", stack)
        self._staff.kill(worker)
