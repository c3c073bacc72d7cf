"""Which worker runs what, and which is started, retired or killed. Updates in, decisions out."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from lowtide.core.config.errors import Exit
from lowtide.core.config.quantities import show_seconds, show_size
from lowtide.core.config.setup import DEFAULT_CASE_TIMEOUT, Setup
from lowtide.core.results.events import Breach
from lowtide.core.run import scheduler_messages as s
from lowtide.core.run.budget import Budget
from lowtide.core.run.queues import CaseQueue, PendingWork, QueuedCase

WorkerState = Literal["loading", "forking", "waiting", "collecting", "busy", "stopping", "killed"]

_MAX_FALSE_STARTS = 3
_MAX_FRUITLESS_KILLS = 20
_SHORT_LIVES_TO_WARN = 3
# Work that took longer than this is not thrown away lightly.
_COSTLY_SECONDS = 5.0
# A case that adds less than this part of the budget never waits for room.
_HEAVY = 1 / 20
_TEARDOWN_SECONDS = 10.0


@dataclass(eq=False)
class _Worker:
    number: int
    is_fork: bool
    state: WorkerState
    since: float
    queue: CaseQueue | None = None
    task: QueuedCase | None = None
    case_queue: CaseQueue | None = None
    """Where `task` came from. `queue` may have moved on, so that the next case is known."""
    done: list[QueuedCase] = field(default_factory=list)
    """What it ran for a verdict."""
    tasks_begun: int = 0
    python_file: str | None = None
    """The last Python module that it imported."""
    file: str = ""
    setup_seconds: float = 0.0
    """What it took to build what the rest of this file probably uses: the import of a module and
    its first test, or a case that left much behind."""
    tests_in_file: int = 0
    size: int = 0
    size_at_start: int = 0
    size_at_task: int = 0
    has_ended_session: bool = False
    was_stopping: bool = False
    killed_for: Breach | None = None

    @property
    def is_fresh(self) -> bool:
        return not self.tasks_begun and not self.python_file


class Scheduler:
    """Decides what each worker does next. It does no I/O, and learns the time from `Tick`.

    Unless it is halted or reports a fatal problem, each case of a verdict queue is dropped, or gets
    exactly one `CaseEnded` or `AssignOutcome`. If every worker answers or dies, `is_done` comes.
    No YAML case follows a Python module in one worker, except where the user chose the order.
    """

    def __init__(
        self,
        setup: Setup,
        budget: Budget,
        numbers: Iterator[int],
        now: float,
        *,
        warm: bool,
        keeps_country: bool = False,
        parks: bool = False,
    ) -> None:
        """Start with no work. `warm` says that there is a parent process to fork from.

        With `keeps_country` it leaves a parent for later work, and with `parks` an idle worker.
        """
        self._keeps_country, self._parks = keeps_country, parks
        self._setup = setup
        self._budget = budget
        self._numbers = numbers
        self._now = now
        self._is_warm = warm
        self._may_fork = setup.fork
        self._has_served = False
        self._workers: dict[int, _Worker] = {}
        self._pending: PendingWork | None = None
        """None until the batch's work is known."""
        self._uncollected: set[str] = set()
        self._dropped: set[str] = set()
        self._one_session = False
        self._total = 0
        self._false_starts = self._fruitless_kills = 0
        self._is_over = self._is_halted = self._has_warned = False
        self._decisions: list[s.Decision] = []

    @property
    def is_done(self) -> bool:
        return self._is_over or (self._pending is not None and not (self._pending or self._workers))

    @property
    def cap(self) -> int | None:
        return self._budget.cap(len(self._workers)) if self._setup.memory else None

    def tell(self, update: s.Update) -> list[s.Decision]:
        if not self._is_over:
            self._take(update)
        if not self._is_over:
            self._adjust()
        decisions, self._decisions = self._decisions, []
        return decisions

    def _take(self, update: s.Update) -> None:
        match update:
            case s.CaseEnded():
                self._case_ended(self._workers[update.worker], update)
            case s.Tick():
                self._now = update.now
                self._watch_time()
            case s.MemoryReading():
                self._read(update)
            case s.CasesFound():
                self._file_collected(self._workers[update.worker], update)
            case s.Work():
                apart = self._setup.keeps_python_apart(is_one_session=update.one_session)
                self._pending = PendingWork(
                    () if self._is_halted else update.queues, python_apart=apart
                )
                self._uncollected, self._one_session = set(update.uncollected), update.one_session
                self._has_served = not self._workers
                for number in update.parked:
                    self._workers[number] = _Worker(
                        number, False, "waiting", self._now, tasks_begun=1
                    )
            case s.CountryLoaded():
                self._loaded(self._workers[update.worker], can_fork=update.can_fork)
            case s.WorkerReady():
                if (worker := self._workers[update.worker]).state != "killed":
                    worker.size_at_start = 0 if worker.is_fork else worker.size
                    self._assign(worker)
            case s.Heartbeat():
                self._workers[update.worker].since = self._now
            case s.SessionEnded():
                self._workers[update.worker].has_ended_session = True
            case s.WorkerDied():
                self._died(self._workers.pop(update.worker), update.how)
            case s.ParentLost():
                self._is_warm = False
            case s.Halt():
                self._halt()
            case s.CloseParent():
                self._pending = PendingWork()
                self._workers[update.worker] = _Worker(update.worker, False, "stopping", self._now)
                self._decide(s.StopWorker(update.worker))

    def _decide(self, decision: s.Decision) -> None:
        self._decisions.append(decision)

    def _enter(self, worker: _Worker, state: WorkerState) -> None:
        worker.state, worker.since = state, self._now

    def _abort(self, text: str, worker: _Worker | None = None, *, hangs: bool = False) -> None:
        self._decide(
            s.ReportProblem(
                Exit.INCOMPLETE, text, worker.number if worker else None, hangs, is_fatal=True
            )
        )
        self._is_over = True

    def _halt(self) -> None:
        self._is_halted = True
        if self._pending is not None:
            self._pending.clear()
        for worker in self._workers.values():
            worker.queue = None

    # Starting and stopping workers.

    def _adjust(self) -> None:
        workers = list(self._workers.values())
        if self._pending is None:
            if not workers:
                self._start()
            return
        for worker in workers:
            if worker.state == "waiting":
                self._assign(worker)
        starting = [worker for worker in workers if worker.state in ("loading", "forking")]
        if not self._pending and not any(w.task or w.state == "waiting" for w in workers):
            for worker in starting:
                if worker.state == "loading" and self._has_served:
                    # The others finished the work while this one was still loading the country.
                    worker.has_ended_session = True
                    self._kill(worker)
        if workers and not self._has_room_beside(workers):
            return
        if not starting:
            self._pending.share(worker.queue for worker in workers if worker.queue)
        if self._pending.shared_queues > len(starting) or (self._pending and not workers):
            self._start()

    def _has_room_beside(self, workers: list[_Worker]) -> bool:
        budget = self._budget
        return not (
            len(workers) >= (1 if self._one_session else budget.workers)
            # If a load turns out to fork, it is the only one needed.
            or (self._may_fork and any(worker.state == "loading" for worker in workers))
            or any(worker.case_queue and worker.case_queue.is_solo for worker in workers)
            or self._total + budget.smallest_worker // 2 > budget.usable
        )

    def _start(self) -> None:
        number = next(self._numbers)
        state: WorkerState = "forking" if self._is_warm else "loading"
        self._workers[number] = _Worker(number, self._is_warm, state, self._now)
        self._decide(s.StartWorker(number))

    def _loaded(self, worker: _Worker, *, can_fork: bool) -> None:
        self._may_fork = can_fork
        if worker.state == "killed":
            return
        # A fork costs memory of its own, which one worker that is never replaced can do without.
        is_needed = self._has_served or (self._keeps_country and not self._budget.is_too_small)
        if can_fork and not self._is_warm and (self._budget.most_workers > 1 or is_needed):
            del self._workers[worker.number]
            self._is_warm = True
            self._decide(s.KeepAsParent(worker.number))
        else:
            self._enter(worker, "forking")
            self._decide(s.StartServing(worker.number))
        self._has_served = True

    def _stop(self, worker: _Worker, *, is_retired: bool = False) -> None:
        self._hand_back(worker)
        self._enter(worker, "stopping")
        self._decide(s.StopWorker(worker.number, is_retired))

    def _kill(self, worker: _Worker) -> None:
        worker.was_stopping = worker.state == "stopping"
        self._enter(worker, "killed")
        self._decide(s.KillWorker(worker.number))

    def _hand_back(self, worker: _Worker) -> None:
        # The rest of a rerun means nothing without its beginning.
        if worker.queue and worker.queue.purpose != "rerun" and self._pending is not None:
            self._pending.add(worker.queue, first=True)
        worker.queue = None

    def _died(self, worker: _Worker, how: str) -> None:
        self._hand_back(worker)
        self._total -= min(worker.size, self._total)
        if self._setup.is_unaided:
            # The engine's own command has no second process.
            self._is_over = True
        if worker.has_ended_session and not worker.task:
            return
        self._decide(s.WorkerLost(worker.number))
        if self._setup.coverage is not None:
            # Its measurements died with it, so the cases that it had finished run again.
            self._add_pending(CaseQueue(deque(worker.done), "coverage", own_worker=True))
        if worker.killed_for:
            self._after_breach(worker, worker.killed_for)
        elif worker.task:
            self._assign_outcome(worker, "crashed", f"the worker {how} during this case")
        elif worker.state == "stopping":
            self._decide(
                s.ReportProblem(Exit.INCOMPLETE, f"a worker {how} as it finished", worker.number)
            )
        elif worker.state != "killed":
            self._false_start(f"a process {how} before it could run a case", worker)

    def _false_start(self, text: str, worker: _Worker) -> None:
        self._false_starts += 1
        if self._pending is None or self._false_starts >= _MAX_FALSE_STARTS:
            self._abort(text, worker)

    def _add_pending(self, queue: CaseQueue) -> None:
        if self._pending is not None and not self._is_halted:
            self._pending.add(queue)

    def _assign_outcome(
        self, worker: _Worker, outcome: str, text: str, peak_bytes: int = 0
    ) -> None:
        self._decide(s.AssignOutcome(worker.number, outcome, text, peak_bytes))
        worker.task, self._false_starts = None, 0
        self._after_a_failure(worker)

    def _after_a_failure(self, worker: _Worker) -> None:
        if worker.case_queue and worker.case_queue.stops_at_a_failure:
            worker.case_queue.tasks.clear()
            if self._pending is not None:
                self._pending.drop_the_empty()

    # Handing out cases.

    def _assign(self, worker: _Worker) -> None:
        queue = self._next_queue(worker)
        if queue and self._is_crowded(worker, queue.tasks[0]) and self._pending is not None:
            if not (queue.own_worker or queue.tasks[0].is_python):
                worker.queue = self._pending.swap(queue, lambda t: not self._is_crowded(worker, t))
            if worker.queue is queue:
                worker.state = "waiting"
                return
            queue = self._next_queue(worker)
        if queue is None:
            is_spoilt = worker.python_file or (worker.queue and worker.queue.own_worker)
            if self._parks and not (worker.is_fork or is_spoilt or self._pending):
                self._decide(s.Park(self._workers.pop(worker.number).number))
            else:
                self._stop(worker)
            return
        task = queue.tasks[0]
        is_new_module = task.is_python and task.path != worker.python_file
        if is_new_module and self._holds_an_old_module(worker):
            self._stop(worker, is_retired=True)
            return
        if task.path != worker.file:
            worker.file, worker.setup_seconds, worker.tests_in_file = task.path, 0.0, 0
            worker.python_file = task.path if task.is_python else worker.python_file
        worker.task, worker.case_queue, worker.size_at_task = (
            queue.tasks.popleft(),
            queue,
            worker.size,
        )
        if task.path in self._uncollected:
            self._enter(worker, "collecting")
            self._decide(s.AssignCase(worker.number, task, queue, None, only_collect=True))
            return
        worker.tasks_begun += 1
        self._enter(worker, "busy")
        following = self._next_queue(worker)
        self._decide(
            s.AssignCase(worker.number, task, queue, following.tasks[0] if following else None)
        )

    def _next_queue(self, worker: _Worker) -> CaseQueue | None:
        """Give the worker the queue that its next case comes from, and return that queue."""
        assert self._pending is not None
        while True:
            queue = worker.queue
            while queue and queue.tasks and queue.tasks[0].id in self._dropped:
                queue.tasks.popleft()
            if queue and (queue.tasks or queue.own_worker):
                return queue if queue.tasks else None
            others = [other for other in self._workers.values() if other is not worker]
            # A Python test may have changed the country's own system, and so our template.
            python_only = self._pending.python_apart and worker.python_file is not None
            if worker.task is None and not python_only:
                self._pending.share(other.queue for other in others if other.queue)
            # Python tests tend to be the heavy ones, so they run beside cases, one file at a time.
            is_spare = worker.is_fork and self._budget.workers > 1 and worker.is_fresh
            worker.queue = self._pending.take(
                fresh=worker.is_fresh,
                alone=not others,
                python_only=python_only,
                python_first=is_spare and not any(map(_is_on_python, others)),
            )
            if worker.queue is None:
                return None

    def _is_crowded(self, worker: _Worker, task: QueuedCase) -> bool:
        """Check whether earlier results say that it would not fit beside a running heavy case."""
        heavy = self._budget.size * _HEAVY
        if not self._setup.restarts_workers or task.bytes <= heavy:
            return False
        busy = [
            w for w in self._workers.values() if w is not worker and w.task and w.task.bytes > heavy
        ]
        to_come = sum(max(w.task.bytes - (w.size - w.size_at_task), 0) for w in busy if w.task)
        return bool(busy) and self._total + to_come + task.bytes > self._budget.usable

    def _holds_an_old_module(self, worker: _Worker) -> bool:
        """Check whether a fork should be replaced to free what an earlier test module built."""
        return (
            worker.is_fork
            and worker.python_file is not None
            and not (worker.queue and worker.queue.own_worker)
            and worker.size
            > 2 * self._budget.worth_a_restart(forked=True) + self._budget.smallest_worker // 4
        )

    def _file_collected(self, worker: _Worker, update: s.CasesFound) -> None:
        self._uncollected.discard(update.path)
        self._dropped.update(update.dropped)
        task, queue, worker.task = worker.task, worker.case_queue, None
        assert queue is not None
        if not self._is_halted:
            kept = [task] if task and task.id != task.path else []
            queue.tasks.extendleft(reversed([*kept, *update.added]))
        self._false_starts = 0
        if worker.state != "killed":
            worker.setup_seconds += self._now - worker.since
            self._assign(worker)

    def _case_ended(self, worker: _Worker, update: s.CaseEnded) -> None:
        task, queue, worker.task = worker.task, worker.case_queue, None
        self._false_starts = self._fruitless_kills = 0
        if update.has_failed:
            self._after_a_failure(worker)
        if task and queue and queue.purpose == "verdict" and not update.quits:
            worker.done.append(task)
        is_first_test = worker.python_file == worker.file and not worker.tests_in_file
        if is_first_test or update.jump > self._budget.size * _HEAVY:
            worker.setup_seconds += self._now - worker.since
        worker.tests_in_file += 1
        if update.quits:
            self._hand_back(worker)
            worker.has_ended_session = True
            self._enter(worker, "stopping")
        elif worker.state != "killed":
            if self._must_retire(worker, update.jump):
                self._stop(worker, is_retired=True)
            else:
                self._assign(worker)

    # Memory and time.

    def _must_retire(self, worker: _Worker, jump: int) -> bool:
        budget, queue = self._budget, worker.queue
        if not self._setup.restarts_workers or self._one_session or (queue and queue.own_worker):
            return False
        active = [w for w in self._workers.values() if w.state in ("busy", "collecting", "waiting")]
        grown = [self._freed_by_retiring(other) for other in active]
        own = self._freed_by_retiring(worker)
        too_large = budget.should_retire(
            self._total, grown, own, jump, worker.tasks_begun, forked=worker.is_fork, now=self._now
        )
        if budget.short_lives >= _SHORT_LIVES_TO_WARN and not worker.python_file:
            self._warn(own)
        return too_large or (len(active) > budget.workers and not _is_in_a_costly_file(worker))

    def _freed_by_retiring(self, worker: _Worker) -> int:
        if _is_in_a_costly_file(worker):
            return 0  # Its replacement would only build the same again.
        return max(worker.size - worker.size_at_start, 0)

    def _warn(self, growth: int) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._decide(s.BudgetTooSmall(growth))

    def _read(self, reading: s.MemoryReading) -> None:
        self._total = reading.total
        workers = list(self._workers.values())
        for worker in workers:
            worker.size = reading.sizes.get(worker.number, 0)
        breach = reading.breach
        # A killed worker's memory takes a moment to go, and must not cost a second worker's life.
        if breach is None or any(worker.state == "killed" for worker in workers):
            return
        victim = max(workers, key=self._ease_of_killing, default=None)
        self._decide(s.LimitExceeded(breach, victim.task if victim else None))
        if victim is None or (victim.state == "loading" and len(workers) == 1):
            self._abort(f"the country alone does not fit: loading it {self._describe(breach)}")
        elif self._setup.restarts_workers:
            if len(workers) > 1:
                self._budget.tighten(self._now)
            victim.killed_for = breach
            self._kill(victim)
        else:
            if victim.task:
                text = f"during this case, the run {self._describe(breach)}"
                self._assign_outcome(victim, "out_of_memory", text, breach.bytes)
            self._abort(f"stopped: the run {self._describe(breach)}")

    def _ease_of_killing(self, worker: _Worker) -> tuple[bool, bool, bool, int]:
        is_cheap = self._now - worker.since < _COSTLY_SECONDS and not _is_in_a_costly_file(worker)
        frees_enough = worker.size > self._budget.size * _HEAVY
        is_working = worker.state != "stopping"
        return worker.state == "loading", is_working, is_cheap and frees_enough, worker.size

    def _after_breach(self, worker: _Worker, breach: Breach) -> None:
        reached, queue = self._describe(breach), worker.case_queue
        if worker.task and queue:
            was_alone = queue.is_solo and worker.tasks_begun <= 1
            if queue.purpose in ("verdict", "retry") and not was_alone:
                tasks = deque([worker.task])
                self._add_pending(replace(queue, tasks=tasks, purpose="retry", own_worker=True))
            else:
                needs = f": it needs a budget of more than {show_size(breach.bytes)}"
                text = f"alone in a fresh worker, this case {reached}{needs}"
                self._assign_outcome(worker, "out_of_memory", text, breach.bytes)
            if not queue.is_solo:
                self._count_fruitless_kill(worker)
        elif worker.was_stopping:
            self._decide(s.ReportProblem(Exit.INCOMPLETE, f"a worker's last teardown {reached}"))
        elif not worker.tasks_begun:
            self._false_start(f"the country leaves no room for a worker: the run {reached}", worker)

    def _count_fruitless_kill(self, worker: _Worker) -> None:
        self._fruitless_kills += 1
        if self._fruitless_kills >= _SHORT_LIVES_TO_WARN:
            self._warn(worker.size - worker.size_at_start)
        if self._fruitless_kills >= _MAX_FRUITLESS_KILLS:
            self._abort(f"gave up: {self._fruitless_kills} cases in a row ran out of memory")

    def _describe(self, breach: Breach) -> str:
        reached = f"reached {show_size(breach.bytes)}"
        if breach.limit == "machine":
            return f"{reached}, and this machine was about to run out of memory"
        return f"{reached}, and the limit is {show_size(self._budget.size)}"

    def _watch_time(self) -> None:
        if not self._setup.pdb:
            for worker in list(self._workers.values()):
                limit = self._setup.case_timeout
                if worker.state == "stopping" and worker.tasks_begun and not self._setup.isolated:
                    limit += _TEARDOWN_SECONDS
                elif worker.state != "busy":
                    # A case's timeout may be far too short to load a country or a module.
                    limit = max(limit, DEFAULT_CASE_TIMEOUT)
                elif worker.case_queue and worker.case_queue.time_limit:
                    limit = worker.case_queue.time_limit
                if worker.state in ("waiting", "killed") or self._now - worker.since <= limit:
                    continue
                text = f"no end after {show_seconds(limit)}"
                if worker.task:
                    self._assign_outcome(worker, "timed_out", text)
                elif worker.state == "stopping":
                    text = f"a worker hung as it finished: {text}"
                    self._decide(s.ReportProblem(Exit.INCOMPLETE, text, worker.number, hangs=True))
                else:
                    self._abort(f"loading and collecting hung: {text}", worker, hangs=True)
                self._kill(worker)


def _is_on_python(worker: _Worker) -> bool:
    return worker.python_file is not None and worker.state != "stopping"


def _is_in_a_costly_file(worker: _Worker) -> bool:
    """Check whether more tests follow of a file for which the worker took long to set itself up."""
    if worker.setup_seconds <= _COSTLY_SECONDS:
        return False
    task = worker.task or (worker.queue.tasks[0] if worker.queue and worker.queue.tasks else None)
    return task is not None and task.path == worker.file
